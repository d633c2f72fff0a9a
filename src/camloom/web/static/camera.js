// The form that adds a camera or edits one. A new address is tried before it is saved.

import { askJson, send } from "./server.js";
import { byId, listed, write } from "./text.js";

const dialog = byId("camera");
const [form, picture, status, submit] = ["form", "img", "p", ".primary"].map((part) => dialog.querySelector(part));
const fields = form.elements;
let [edited, tried, shownValues] = [null, "", {}];

function say(text, mood) {
  Object.assign(status, { hidden: !text, className: `notice ${mood}` });
  write(status, text);
}

function showNextStep() {
  write(submit, fields.source.value.trim() !== tried || !(edited || tried) ? "Try the address" : "Save");
}

function forgetTrial() {
  URL.revokeObjectURL(picture.src);
  [tried, picture.hidden, fields.anyway.hidden] = ["", true, true];
  say("");
  showNextStep();
}

function open(camera) {
  const { classes, score, max_fps: fps } = camera?.settings ?? {};
  edited = camera;
  shownValues = { classes: classes?.join(", ") ?? "", score: String(score ?? ""), max_fps: String(fps ?? "") };
  for (const [key, value] of Object.entries({ ...shownValues, name: camera?.name ?? "", source: "" })) fields[key].value = value;
  fields.name.readOnly = !(fields.source.required = !camera);
  fields.source.placeholder = camera ? `Unchanged: ${camera.host ?? "a file or device"}` : "rtsp://user:password@host/path";
  write(byId("camera-title"), camera ? "Edit the camera" : "Add a camera");
  forgetTrial();
  dialog.showModal();
  (camera ? fields.source : fields.name).focus();
}

async function tryAddress(source) {
  say("Connecting…", "idle");
  const { tls, transport, timeout } = edited?.settings ?? {};
  try {
    const response = await send("POST", "try", {}, { source, transport, timeout, tls: tls?.ca_file ? undefined : tls });
    const jpeg = await response.blob();
    if (source !== fields.source.value.trim()) return;
    [tried, picture.src, picture.hidden] = [source, URL.createObjectURL(jpeg), false];
    say(`It works: ${response.headers.get("Video")}`, "idle");
  } catch (error) {
    fields.anyway.hidden = false; // it may only be down for now
    throw error;
  }
}

async function save() {
  const [name, source] = [fields.name.value, fields.source.value.trim() || undefined];
  const changed = Object.keys(shownValues).filter((key) => fields[key].value !== shownValues[key]);
  const read = (key, text) => (!text.trim() ? null : key === "classes" ? listed(text) : Number(text));
  const body = { source, ...Object.fromEntries(changed.map((key) => [key, read(key, fields[key].value)])) };
  await (edited ? send("PATCH", "cameras", { name }, body) : send("POST", "cameras", {}, { name: name.trim(), ...body }));
  dialog.close();
}

async function attempt(work) {
  submit.disabled = true;
  await work.catch((error) => say(error.message, "bad"));
  submit.disabled = false;
  showNextStep();
  if (dialog.open) submit.focus();
}

form.onsubmit = (event) => {
  event.preventDefault();
  const source = fields.source.value.trim();
  attempt(source === tried ? save() : tryAddress(source));
};
fields.anyway.onclick = () => attempt(save());
fields.source.oninput = forgetTrial;
dialog.onclose = () => {
  if (!dialog.open) fields.source.value = ""; // it may hold a password
};

export const addCamera = () => open(null);
export const editCamera = async (name) => open(await askJson("camera", { name }));
