// What has happened: the list of events, each with its snapshot and its clip.

import { addressOf, askJson } from "./server.js";
import { byId, duration, element, keepInStep, write } from "./text.js";

const [form, list, hint, older] = ["form", "ol", ".hint", ":scope > button"].map((x) => byId("events").querySelector(x));
const evidence = byId("evidence");
const [video, still, link, note] = ["video", "img", "a", "p"].map((part) => evidence.querySelector(part));
const [PAGE, MOST] = [50, 1000];
let [limit, asked] = [PAGE, 0];

const recording = (path) => addressOf("recording", { path });

// Snapshots are fetched as they come into sight.
const watcher = new IntersectionObserver((changes) => {
  for (const { target } of changes.filter((change) => change.isIntersecting)) {
    watcher.unobserve(target);
    const show = (address) => (target.isConnected ? (target.src = address) : URL.revokeObjectURL(address));
    recording(target.path).then(show, () => {});
  }
});

function sentence({ type, label, text, name, direction, dwell_s: dwell }) {
  const what = {
    cross: `crossed ${name}, ${direction}`,
    enter: `entered ${name}`,
    leave: `left ${name} after ${duration(dwell)}`,
    dwell: `has been in ${name} for ${duration(dwell)}`,
  };
  return [label, text, what[type] ?? `${type} ${name}`].filter(Boolean).join(" ");
}

async function showEvidence(event) {
  write(byId("evidence-title"), `${event.camera}: ${sentence(event)}`);
  write(note, "");
  [video.hidden, still.hidden, link.hidden] = [true, true, true];
  evidence.showModal();
  for (const [node, path] of [[still, event.snapshot], [video, event.clip]].filter((pair) => pair[1])) {
    try {
      const address = await recording(path);
      if (!evidence.open) return URL.revokeObjectURL(address);
      [node.src, node.hidden, still.hidden] = [address, false, node === video];
      Object.assign(link, { href: address, download: path.replaceAll("/", "_"), hidden: false });
    } catch (error) {
      write(note, error.message);
    }
  }
}

function rowOf(event) {
  const [item, button, picture] = [element("li"), element("button", "", event.type), element("img")];
  const time = element("time", new Date(1000 * (event.arrived ?? event.time)).toLocaleString());
  button.append(picture, element("b", sentence(event)), element("bdi", event.camera), time);
  Object.assign(picture, { path: event.snapshot, alt: "", hidden: !event.snapshot });
  Object.assign(button, { disabled: !event.snapshot, onclick: () => showEvidence(event) });
  if (event.snapshot) watcher.observe(picture);
  item.append(button);
  return item;
}

function forget(item) {
  const picture = item.querySelector("img");
  watcher.unobserve(picture);
  URL.revokeObjectURL(picture.src);
}

export async function showEvents() {
  const query = { ...Object.fromEntries(new FormData(form)), limit };
  for (const key of ["since", "until"]) query[key] &&= Math.max(new Date(query[key]) / 1000, 0);
  const turn = ++asked;
  const { events } = await askJson("events", query);
  if (turn !== asked) return;
  const byKey = new Map(events.map((event) => [`${event.id} ${event.run}`, event]));
  keepInStep(list, [...byKey.keys()], (key) => rowOf(byKey.get(key)), forget);
  older.hidden = events.length < limit || limit >= MOST;
  write(hint, !events.length ? "No events. Lines and zones give them: open a camera to draw one." : events.length >= MOST ? "For older ones, set To." : "");
}

const refresh = () => showEvents().catch((error) => write(hint, error.message));
form.oninput = () => refresh((limit = PAGE));
form.onsubmit = (event) => event.preventDefault();
older.onclick = () => refresh((limit += PAGE));
video.onerror = () => {
  if (!video.hasAttribute("src")) return;
  [video.hidden, still.hidden] = [true, false];
  write(note, "This browser cannot play the clip, or it has only just begun. Download it, or open it again.");
};
evidence.onclose = () => {
  for (const node of [video, still]) {
    URL.revokeObjectURL(node.src);
    node.removeAttribute("src");
  }
  video.load();
};
