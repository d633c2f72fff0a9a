// One camera, large: its live video, its figures, and what an operator can do with it.

import { editCamera } from "../camera.js";
import { fitRegions, loadRegions, setEditing } from "./editor.js";
import { watch } from "./live.js";
import { askJson, send } from "../server.js";
import { showTallies } from "../tallies.js";
import { byId, count, duration, offer, plural, write } from "../text.js";

const [closeup, canvas, refused] = ["closeup", "picture", "refused"].map(byId);
const OLD_PICTURE_S = 3;
let view = null; // the tile, its camera's id, when the last picture came, and what stops the video

export const enlarged = () => view !== null;

function showRefusal(error) {
  refused.hidden = !error;
  write(refused, error?.message ?? "");
}

export function enlarge(tile) {
  view?.stop.abort();
  const own = (view = { tile, id: tile.id, takenAt: tile.takenAt, stop: new AbortController() });
  Object.assign(canvas, { width: tile.canvas.width, height: tile.canvas.height });
  canvas.getContext("2d").drawImage(tile.canvas, 0, 0);
  showRefusal(null);
  describeEnlarged();
  if (!closeup.open) closeup.showModal();
  loadRegions(null);
  if (!document.body.classList.contains("authorized")) return;
  const shown = ({ width, height }) => {
    own.takenAt = performance.now();
    fitRegions(width, height);
  };
  watch(tile.name, canvas, shown, own.stop.signal);
  askJson("camera", { name: tile.name }).then((camera) => {
    if (view !== own) return;
    offer(byId("labels"), camera.labels.slice(0, 1000));
    loadRegions(camera, showRefusal);
  }, showRefusal);
}

export function describeEnlarged() {
  if (!view) return;
  if (view.tile.gone) return closeup.close();
  if (view.id !== view.tile.id) return enlarge(view.tile); // it was changed, or another camera has its name
  const { name, camera, state, mood, problem, rateText } = view.tile;
  const counters = ["processed", "dropped", "skipped"].map((key) => `${count(camera[key])} ${key}`);
  const faults = [plural(camera.errors, "error"), plural(camera.reconnects, "reconnect")];
  const facts = [state, problem, camera.video, rateText.textContent, ...counters, ...faults, camera.worker];
  if (camera.moves) facts.push(`${plural(camera.moves, "move")}, ${count(camera.gap_s)} s of gaps`);
  // A camera may be running while a probe that hangs or fails lets none of its frames out.
  const age = (performance.now() - view.takenAt) / 1000;
  const [running, old] = [camera.state === "running", age > OLD_PICTURE_S];
  closeup.dataset.mood = !running ? mood : old ? "idle" : "good";
  const dated = Number.isNaN(age) ? "" : `The picture is ${duration(age)} old`;
  write(closeup.querySelector(".trouble b"), running ? "" : state);
  write(closeup.querySelector(".trouble small"), running && !old ? "" : dated);
  write(byId("closeup-name"), name);
  write(byId("facts"), facts.filter(Boolean).join("  ·  "));
  write(byId("pause"), state === "paused" ? "Resume" : "Pause");
  showTallies(closeup.querySelector(".tallies"), camera.counts);
}

const change = (method, body, name = view.tile.name) =>
  send(method, "cameras", { name }, body).then(() => showRefusal(null), showRefusal);

byId("draw").onclick = () => setEditing(byId("editor").hidden);
byId("edit").onclick = () => editCamera(view.tile.name).catch(showRefusal);
byId("pause").onclick = () => change("PATCH", { paused: view.tile.state !== "paused" });
byId("remove").onclick = () => {
  const [question, { name }] = [byId("confirm"), view.tile];
  write(question.querySelector("h2"), `Remove ${name}, with its lines and zones?`);
  question.returnValue = "";
  question.onclose = () => question.returnValue && change("DELETE", undefined, name);
  question.showModal();
};
closeup.onclose = () => {
  if (closeup.open) return; // it has been opened again already
  view?.stop.abort();
  view = null;
  setEditing(false);
};
