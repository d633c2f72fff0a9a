// A camera's lines and zones, changed by mouse, touch or keyboard. Every change is sent at once.

import { send } from "../server.js";
import { Shapes, shifted, within } from "./shapes.js";
import { byId, listed, write } from "../text.js";

const [form, stage, canvas] = ["editor", "stage", "picture"].map(byId);
const fields = form.elements;
const USUAL = { lines: [[0.5, 0.8], [0.5, 0.2]], zones: [[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]] };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MAX_POINTS = 64;
const ADVICE = {
  lines: "Click the line's two ends, or press Enter for one in the middle. The arrow shows the way that counts as in.",
  zones: "Click the corners, and then the first one again or Finish. Enter gives one in the middle.",
  chosen: "Drag it or its points. Keys on the picture: arrows move, Space picks a point, + and - add and take one.",
};

let [camera, report, size] = [null, null, null]; // as the server gave it; what shows a refusal; the frame's
let [regions, selected, point, draft] = [null, null, -1, null];
let [shapes, timer, saving] = [null, 0, Promise.resolve()];

function show() {
  const editing = !form.hidden;
  shapes?.show([...(regions ?? []), ...(draft ? [draft] : [])], editing && (draft ?? selected), point, editing && !draft);
  fields.line.disabled = fields.zone.disabled = !regions;
  fields.finish.hidden = !draft;
  fields.region.parentNode.hidden = !regions?.length || Boolean(draft);
  form.querySelector("fieldset").hidden = !selected || Boolean(draft);
  write(byId("advice"), regions ? (ADVICE[draft?.kind ?? (selected && "chosen")] ?? "") : "Waiting for a picture…");
}

function select(region, index = -1) {
  [selected, point] = [region, index];
  fields.region.replaceChildren(...(regions ?? []).map((each) => new Option(each.name, "", false, each === region)));
  if (region) {
    [fields.title.value, fields.dwell.value] = [region.name, region.dwell ?? ""];
    fields.classes.value = (region.classes ?? []).join(", ");
    fields.dwell.parentNode.hidden = !(fields.flip.hidden = region.kind === "zones");
  }
  show();
}

// One request at a time, so that the last change is the one that stays.
function save(delayMs = 0) {
  const entry = ({ kind, name, ...rest }) => [name, rest];
  const of = (kind) => [kind, Object.fromEntries(regions.filter((region) => region.kind === kind).map(entry))];
  const [body, { name }, tell] = [structuredClone(Object.fromEntries(["zones", "lines"].map(of))), camera, report];
  const patch = () => send("PATCH", "cameras", { name }, body).then(() => tell(null), (error) => tell(new Error(`not saved: ${error.message}`)));
  clearTimeout(timer);
  timer = setTimeout(() => (saving = saving.then(patch)), delayMs);
  show();
}

function begin(kind) {
  let number = 1;
  while (regions.some((region) => region.name === `${kind.slice(0, -1)} ${number}`)) number += 1;
  [draft, point] = [{ kind, name: `${kind.slice(0, -1)} ${number}`, points: [] }, -1];
  show();
  stage.focus();
}

function finish() {
  if (draft.points.length < (draft.kind === "zones" ? 3 : 2)) draft.points = structuredClone(USUAL[draft.kind]);
  regions.push(draft);
  draft = null;
  select(regions.at(-1));
  save();
  stage.focus();
}

function tap(place) {
  if (!draft) return;
  const isAt = (other) => other && Math.hypot((place[0] - other[0]) * stage.clientWidth, (place[1] - other[1]) * stage.clientHeight) < 14;
  const closes = isAt(draft.points[0]) || isAt(draft.points.at(-1));
  if (!closes) draft.points.push(place);
  if (draft.kind === "lines" ? draft.points.length === 2 : (closes && draft.points.length > 2) || draft.points.length === MAX_POINTS) finish();
  else show();
}

function erase() {
  regions.splice(regions.indexOf(selected), 1);
  select(regions.at(-1));
  save();
}

// Whether the key meant anything.
function press({ key, shiftKey }) {
  if (draft) {
    if (key === "Enter") finish();
    else if (key === "Escape") select(((draft = null), selected));
    return key === "Enter" || key === "Escape";
  }
  if (!selected) return false;
  const { points } = selected;
  if (key === " ") select(selected, ((point + 2) % (points.length + 1)) - 1);
  else if (key === "Delete") erase();
  else if (key in ARROWS) {
    const by = ARROWS[key].map((way) => way * (shiftKey ? 0.05 : 0.005));
    if (point < 0) selected.points = shifted(points, by);
    else [points[point]] = shifted([points[point]], by);
    save(250);
  } else if (key === "+" && points.length < MAX_POINTS) {
    const at = Math.min(Math.max(point, 0), points.length - (selected.kind === "zones" ? 1 : 2));
    points.splice((point = at + 1), 0, points[at].map((x, axis) => within((x + points[(at + 1) % points.length][axis]) / 2)));
    save();
  } else if (key === "-" && point >= 0 && points.length > (selected.kind === "zones" ? 3 : 2)) {
    points.splice(point--, 1);
    save();
  } else return false;
  return true;
}

// Points may be in pixels, so they wait for the frame's size.
function read() {
  if (regions || !camera || !size) return;
  const inFractions = (points) => (points.flat().every((x) => x <= 1) ? points : points.map((x) => x.map((value, axis) => value / size[axis])));
  const of = (kind) => Object.entries(camera[kind]).map(([name, x]) => ({ ...x, kind, name, points: inFractions(x.points) }));
  regions = [...of("zones"), ...of("lines")];
  select(regions[0]);
}

// The stage lies exactly on the picture, which may not fill its canvas.
function layOut() {
  if (!size || !canvas.clientWidth) return;
  const zoom = Math.min(canvas.clientWidth / size[0], canvas.clientHeight / size[1]);
  shapes ??= new Shapes(stage, { select, tap, moved: save });
  shapes.stage.size({ width: Math.round(zoom * size[0]), height: Math.round(zoom * size[1]) });
  show();
}

export function fitRegions(width, height) {
  if (size?.[0] === width && size[1] === height) return;
  size = [width, height];
  layOut();
  read();
}

export function loadRegions(given, onAnswer) {
  [camera, report, regions, draft] = [given, onAnswer, null, null];
  if (!given) size = null;
  select(null);
  read();
}

export function setEditing(editing) {
  [form.hidden, stage.tabIndex, draft] = [!editing, editing ? 0 : -1, null];
  byId("draw").setAttribute("aria-pressed", editing);
  byId("closeup").classList.toggle("editing", editing);
  show();
}

new ResizeObserver(layOut).observe(canvas);
stage.onkeydown = (event) => !form.hidden && press(event) && event.preventDefault();
form.onsubmit = (event) => event.preventDefault();
fields.line.onclick = () => begin("lines");
fields.zone.onclick = () => begin("zones");
fields.finish.onclick = finish;
fields.erase.onclick = erase;
fields.region.onchange = () => select(regions[fields.region.selectedIndex]);
fields.flip.onclick = () => save(void selected.points.reverse());
form.querySelector("fieldset").onchange = () => {
  const [name, classes] = [fields.title.value.trim(), listed(fields.classes.value)];
  if (regions.some((region) => region !== selected && region.name === name)) {
    return report(new Error(`not saved: another one is called ${name}`));
  }
  const dwell = selected.kind === "zones" && fields.dwell.value ? Number(fields.dwell.value) : undefined;
  Object.assign(selected, { name, dwell, classes: classes.length ? classes : undefined });
  fields.region.selectedOptions[0].text = name;
  save();
};
