// The cameras: their tiles, and the list of troubled ones. Both are updated in place.

import { describeEnlarged, enlarge, enlarged } from "./closeup/closeup.js";
import { showTallies } from "./tallies.js";
import { byId, count, element, keepInStep, rate, write } from "./text.js";

const [grid, filter, empty] = ["grid", "filter", "empty"].map(byId);
const MIN_TILE_PX = 130; // in which a cause can still be read
const RATE_WINDOW_S = 6;
const DROPPING = 0.05;
const MAX_LISTED = 8;
const MAX_TALLIES = 3;
const URGENCY = { bad: 2, warn: 1 };
const MOODS = { reconnecting: "bad", failed: "bad", dropping: "warn", connecting: "idle", finished: "idle", paused: "idle" };

const tiles = new Map();
const onScreen = new Set();
let rows = { tiles: [], columns: 1, height: Infinity }; // all that match the search, in their order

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
  watcher.observe(node);
  return tile;
}

function removeTile(tile) {
  tile.gone = true;
  watcher.unobserve(tile.node);
  tile.node.remove();
  onScreen.delete(tile);
  tiles.delete(tile.name);
}

function updateTile(tile, camera, time) {
  if (tile.id !== camera.id) {
    // The name may have passed to another camera, so the picture goes.
    Object.assign(tile, { id: camera.id, past: [], takenAt: undefined });
    tile.canvas.width = 16;
  }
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
  tile.mood = MOODS[tile.state] ?? "good";
  if (tile.node.dataset.state !== tile.state) Object.assign(tile.node.dataset, { state: tile.state, mood: tile.mood });
  write(tile.rateText, running && time > first.time ? `${rate(tile.fps)} fps` : "");
  write(tile.stateText, tile.state === "running" ? "" : tile.state);
  write(tile.problemText, tile.state === "running" ? "" : tile.problem);
  showTallies(tile.tallies, camera.counts, MAX_TALLIES);
}

// The largest 16:9 tiles that all fit. Below a legible size the grid scrolls instead.
function layOut() {
  const wanted = filter.value.trim().toLowerCase();
  const found = [...tiles.values()].filter((tile) => tile.name.toLowerCase().includes(wanted));
  const shown = found.length;
  empty.hidden = shown > 0;
  write(empty, tiles.size ? "No camera has that in its name." : "There are no cameras yet.");
  if (!grid.clientWidth) return;
  const gap = shown > 48 ? 3 : 8;
  const [across, down] = [grid.clientWidth + gap, grid.clientHeight + gap];
  let best = { columns: 1, width: 0 };
  for (let columns = 1; columns <= shown; columns += 1) {
    const width = Math.min(across / columns - gap, ((down / Math.ceil(shown / columns) - gap) * 16) / 9);
    if (width > best.width) best = { columns, width };
  }
  const scrolls = best.width < MIN_TILE_PX;
  const columns = scrolls ? Math.max(Math.floor(across / (1.15 * MIN_TILE_PX)), 1) : best.columns;
  // Tiles may crop a little sky and ground to fill the wall, but not the sides, where things come in.
  const width = scrolls ? across / columns - gap : Math.min(across / columns - gap, best.width * 1.15);
  const height = scrolls ? (width * 9) / 16 : Math.min(down / Math.ceil(shown / columns) - gap, (width * 9) / 16);
  const sizes = { columns, gap: `${gap}px`, width: `${Math.floor(width)}px`, height: `${Math.floor(height)}px` };
  for (const [key, value] of Object.entries(sizes)) grid.style.setProperty(`--${key}`, value);
  // Trouble comes first, or it could be out of sight.
  if (scrolls) found.sort((a, b) => (URGENCY[b.mood] ?? 0) - (URGENCY[a.mood] ?? 0));
  rows = { tiles: found, columns, height: (Math.floor(height) || 1) + gap };
  grid.style.setProperty("--rows", Math.max(Math.ceil(shown / columns), 1));
  grid.classList.toggle("scrolls", scrolls);
  grid.classList.toggle("dense", width < 190 && shown > 36);
  placeTiles();
}

// Only the rows in sight, and their neighbours, are in the page. A thousand tiles would make every click slow.
function placeTiles() {
  const first = Math.max(Math.floor(grid.scrollTop / rows.height) - 1, 0);
  const last = Math.ceil((grid.scrollTop + grid.clientHeight) / rows.height) + 1;
  keepInStep(grid, rows.tiles.slice(first * rows.columns, last * rows.columns), (tile) => tile.node);
  grid.style.setProperty("--above", first);
  grid.classList.toggle("scrolled", first > 0);
}

function listTroubled() {
  const inMood = (mood) => [...tiles.values()].filter((tile) => MOODS[tile.state] === mood);
  const troubled = [...inMood("bad"), ...inMood("warn")];
  // Large tiles say it themselves.
  const shown = tiles.size > 36 ? troubled.slice(0, MAX_LISTED) : [];
  const items = keepInStep(byId("troubled"), shown, (tile) => {
    const item = element("button");
    item.append(element("bdi", tile.name), element("span"));
    item.onclick = () => enlarge(tile);
    return item;
  });
  for (const item of items) {
    item.className = item.key.mood;
    write(item.lastChild, item.key.problem || item.key.state);
  }
}

filter.oninput = () => {
  grid.scrollTop = 0;
  layOut();
};
grid.onscroll = placeTiles;
new ResizeObserver(() => tiles.size && layOut()).observe(grid);

// Returns how many are in each state.
export function showCameras({ time, cameras }) {
  const names = new Set(cameras.map((camera) => camera.name));
  for (const tile of [...tiles.values()]) if (!names.has(tile.name)) removeTile(tile);
  const states = { running: 0, dropping: 0, connecting: 0, reconnecting: 0, finished: 0, failed: 0, paused: 0 };
  for (const camera of cameras) {
    const tile = tiles.get(camera.name) ?? addTile(camera);
    updateTile(tile, camera, time);
    states[tile.state] += 1;
  }
  listTroubled();
  layOut();
  describeEnlarged();
  return states;
}

export const visibleTiles = () => (enlarged() ? [] : [...onScreen].filter((tile) => tile.camera.state === "running"));
