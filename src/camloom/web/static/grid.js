// The cameras: their tiles, the list of troubled ones, and the close-up.

import { showTallies } from "./tallies.js";
import { count, duration, element, plural, rate, write } from "./text.js";

const [grid, filter, closeup, empty] = ["grid", "filter", "closeup", "empty"].map((id) => document.getElementById(id));
const MIN_TILE_PX = 72;
const RATE_WINDOW_S = 6;
const DROPPING = 0.05;
const OLD_PICTURE_S = 3;
const MAX_LISTED = 8;
const MAX_TALLIES = 3;
const MOODS = { reconnecting: "bad", failed: "bad", dropping: "warn", connecting: "idle", finished: "idle" };

const tiles = new Map();
const onScreen = new Set();
let enlarged = null;

const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting && target.isConnected) onScreen.add(target.tile);
    else onScreen.delete(target.tile);
  }
});

function addTile({ name, id }) {
  const node = document.getElementById("tile").content.firstElementChild.cloneNode(true);
  const parts = ["canvas", ".name", ".rate", "b", "small", ".tallies"].map((part) => node.querySelector(part));
  const [canvas, label, rateText, stateText, problemText, tallies] = parts;
  const tile = { name, id, node, canvas, rateText, stateText, problemText, tallies, past: [] };
  label.textContent = node.title = name;
  node.tile = tile;
  node.onclick = () => enlarge(tile);
  tiles.set(name, tile);
  grid.append(node);
  watcher.observe(node);
  return tile;
}

function removeTile(tile) {
  tile.gone = true;
  watcher.unobserve(tile.node);
  tile.node.remove();
  onScreen.delete(tile);
  tiles.delete(tile.name);
  if (enlarged?.tile === tile) closeup.close();
}

function updateTile(tile, camera, time) {
  const latest = tile.past.at(-1);
  if (latest && (camera.received < latest.received || time < latest.time)) tile.past = []; // it began anew
  if (time !== latest?.time) tile.past.push({ ...camera, time });
  while (tile.past.length > 2 && time - tile.past[1].time >= RATE_WINDOW_S) tile.past.shift();
  const [first] = tile.past;
  const [processed, dropped] = [camera.processed - first.processed, camera.dropped - first.dropped];
  const running = camera.state === "running";
  const lost = dropped / (processed + dropped);
  tile.camera = camera;
  tile.fps = processed / (time - first.time);
  tile.state = running && lost > DROPPING ? "dropping" : camera.state;
  tile.problem = tile.state === "dropping" ? `${count(100 * lost)}% dropped` : (camera.problem ?? "");
  tile.node.dataset.state = tile.state;
  tile.node.dataset.mood = MOODS[tile.state] ?? "good";
  write(tile.rateText, running && time > first.time ? `${rate(tile.fps)} fps` : "");
  write(tile.stateText, tile.state === "running" ? "" : tile.state);
  write(tile.problemText, tile.state === "running" ? "" : tile.problem);
  showTallies(tile.tallies, camera.counts, MAX_TALLIES);
}

// The largest 16:9 tiles that all fit. Below a legible size the grid scrolls instead.
function layOut() {
  const wanted = filter.value.trim().toLowerCase();
  let shown = 0;
  for (const tile of tiles.values()) {
    tile.node.hidden = !tile.name.toLowerCase().includes(wanted);
    shown += !tile.node.hidden;
  }
  filter.hidden = tiles.size <= 16 && !wanted;
  empty.hidden = shown > 0;
  write(empty, tiles.size ? "No camera has that in its name." : "Add one with POST /api/cameras.");
  const gap = shown > 48 ? 3 : 8;
  const [across, down] = [grid.clientWidth + gap, grid.clientHeight + gap];
  let best = { columns: 1, width: 0 };
  for (let columns = 1; columns <= shown; columns += 1) {
    const width = Math.min(across / columns - gap, ((down / Math.ceil(shown / columns) - gap) * 16) / 9);
    if (width > best.width) best = { columns, width };
  }
  const scrolls = best.width < MIN_TILE_PX;
  const columns = scrolls ? Math.max(Math.floor(across / (1.5 * MIN_TILE_PX)), 1) : best.columns;
  // Tiles may crop a little sky and ground to fill the wall, but not the sides, where things come in.
  const width = scrolls ? across / columns - gap : Math.min(across / columns - gap, best.width * 1.15);
  const height = scrolls ? (width * 9) / 16 : Math.min(down / Math.ceil(shown / columns) - gap, (width * 9) / 16);
  const sizes = { columns, gap: `${gap}px`, width: `${Math.floor(width)}px`, height: `${Math.floor(height)}px` };
  for (const [key, value] of Object.entries(sizes)) grid.style.setProperty(`--${key}`, value);
  grid.classList.toggle("scrolls", scrolls);
  grid.classList.toggle("dense", width < 190);
}

function listTroubled() {
  const inMood = (mood) => [...tiles.values()].filter((tile) => MOODS[tile.state] === mood);
  const troubled = [...inMood("bad"), ...inMood("warn")];
  const items = troubled.slice(0, MAX_LISTED).map((tile) => {
    const item = element("button", "", MOODS[tile.state]);
    item.append(element("bdi", tile.name), element("span", tile.problem || tile.state));
    item.onclick = () => enlarge(tile);
    return item;
  });
  if (troubled.length > MAX_LISTED) items.splice(-1, 1, element("p", `and ${troubled.length - MAX_LISTED + 1} more`));
  // Large tiles say it themselves.
  document.getElementById("troubled").replaceChildren(...(tiles.size > 36 ? items : []));
}

function enlarge(tile) {
  const canvas = closeup.querySelector("canvas");
  Object.assign(canvas, { width: tile.canvas.width, height: tile.canvas.height });
  canvas.getContext("2d").drawImage(tile.canvas, 0, 0);
  enlarged = { name: tile.name, id: tile.id, takenAt: tile.takenAt, canvas, tile };
  describeEnlarged();
  closeup.showModal();
}

function describeEnlarged() {
  const { name, camera, state, problem, rateText } = enlarged.tile;
  const counters = ["processed", "dropped", "skipped"].map((key) => `${count(camera[key])} ${key}`);
  const faults = [plural(camera.errors, "error"), plural(camera.reconnects, "reconnect")];
  const facts = [state, problem, camera.video, rateText.textContent, ...counters, ...faults, camera.worker];
  if (camera.moves) facts.push(`${plural(camera.moves, "move")}, ${count(camera.gap_s)} s of gaps`);
  // A camera may be running while a probe that hangs or fails lets none of its frames out.
  const age = (performance.now() - enlarged.takenAt) / 1000;
  const [running, old] = [camera.state === "running", age > OLD_PICTURE_S];
  closeup.dataset.mood = !running ? MOODS[state] : old ? "idle" : "good";
  const dated = Number.isNaN(age) ? "" : `The picture is ${duration(age)} old`;
  write(closeup.querySelector(".trouble b"), running ? "" : state);
  write(closeup.querySelector(".trouble small"), running && !old ? "" : dated);
  write(closeup.querySelector("h2"), name);
  write(closeup.querySelector("p"), facts.filter(Boolean).join("  ·  "));
  showTallies(closeup.querySelector(".tallies"), camera.counts);
}

closeup.onclick = () => closeup.close();
closeup.onclose = () => {
  enlarged.gone = true;
  enlarged = null;
};
filter.oninput = layOut;
new ResizeObserver(() => tiles.size && layOut()).observe(grid);

// Returns how many are in each state.
export function showCameras({ time, cameras }) {
  const ids = new Map(cameras.map((camera) => [camera.name, camera.id])); // a name may pass to another camera
  for (const tile of [...tiles.values()]) if (ids.get(tile.name) !== tile.id) removeTile(tile);
  const states = { running: 0, dropping: 0, connecting: 0, reconnecting: 0, finished: 0, failed: 0 };
  for (const camera of cameras) {
    const tile = tiles.get(camera.name) ?? addTile(camera);
    updateTile(tile, camera, time);
    states[tile.state] += 1;
  }
  listTroubled();
  layOut();
  if (enlarged) describeEnlarged();
  return states;
}

export function visibleViews() {
  return (enlarged ? [enlarged] : [...onScreen]).filter((view) => (view.tile ?? view).camera.state === "running");
}
