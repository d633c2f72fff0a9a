// Polls the server while the tab is visible, and hands what it says to the parts of the page.

import { addCamera } from "./camera.js";
import { showEvents } from "./events.js";
import { showCameras, visibleTiles } from "./grid.js";
import { showHours } from "./hours.js";
import { showPanels } from "./panels.js";
import { keepFresh } from "./pictures.js";
import { Unauthorized, askJson, download, hasToken, setToken } from "./server.js";
import { byId, count, duration, element, offer, plural, write } from "./text.js";

const RECENT_S = 600;
const WHOLE_EVERY_MS = 10000;

let [recent, whole, wholeAt, span] = [[], [], -Infinity, "recent"];
let [connected, heardAt, version, uptime, pause] = [false, null, null, 0, 1000];
let authorized = false; // without the key, the figures can be seen but not the pictures
let [wake, isWoken, view] = [() => {}, false, "cameras"];

function pollNow() {
  isWoken = true;
  wake();
}

function showHeadline(states, total, status) {
  const running = states.running + states.dropping;
  const down = states.reconnecting + states.failed;
  const cameras = `${running === total ? "" : `${count(running)} of `}${plural(total, "camera")} running`;
  const headline = status.faults.length ? "Frames have stopped" : total ? cameras : "No cameras";
  const worried = down || states.dropping || status.warnings.length || status.sinks.some((sink) => sink.problem);
  const stopped = status.faults.length || (down && !running);
  document.body.dataset.mood = stopped ? "bad" : worried ? "warn" : running ? "good" : "idle";
  write(byId("headline"), headline);
  document.title = `${headline} · camloom`;
  const counts = [
    [down, "down", "bad"],
    [states.dropping, "dropping frames", "warn"],
    [states.connecting, "connecting", "idle"],
    [states.paused, "paused", "idle"],
    [states.finished, "finished", "idle"],
  ].filter(([number]) => number);
  byId("counts").replaceChildren(...counts.map(([n, what, mood]) => element("span", `${count(n)} ${what}`, mood)));
}

function describeSink({ name, sent, waiting, lost }) {
  const rest = [waiting && `${count(waiting)} waiting`, lost && `${count(lost)} lost`].filter(Boolean);
  return element("bdi", `${name}: ${[`${count(sent)} sent`, ...rest].join(", ")}`, lost ? "warn" : "");
}

function showStatus(status) {
  const failing = status.sinks.filter((sink) => sink.problem).slice(0, 3);
  const notices = [
    ...status.faults.map((text) => element("p", text, "notice bad")),
    ...failing.map((sink) => element("p", `the sink ${sink.name} is failing: ${sink.problem}`, "notice warn")),
    ...status.warnings.slice(0, 4).map((text) => element("p", text, "notice warn")),
  ];
  // A screen reader would read out every replacement.
  const changed = byId("notices").textContent !== notices.map((notice) => notice.textContent).join("");
  if (changed) byId("notices").replaceChildren(...notices);
  const { processed, dropped } = status.totals;
  write(byId("run"), `Up ${duration(status.uptime_s)}  ·  ${plural(processed, "frame")}  ·  ${count(dropped)} dropped`);
  byId("sinks").replaceChildren(...status.sinks.map(describeSink));
  byId("workers").replaceChildren(...status.workers.map(describeWorker));
  byId("engine").title = `${status.engine} (${status.reason})`;
  write(byId("engine"), byId("engine").title);
}

function describeWorker({ name, node, state, cameras }) {
  const doing = state === "running" ? plural(cameras, "camera") : state;
  return element("bdi", `${name}${node ? ` on ${node}` : ""}: ${doing}`, state === "running" ? "" : "warn");
}

const showCharts = () => showPanels(span === "whole" ? whole : recent, recent);

async function poll() {
  const status = await askJson("status");
  if (version && status.version !== version) location.reload(); // a wall is never reloaded by hand
  if (!connected || status.uptime_s < uptime) [recent, wholeAt] = [[], -Infinity]; // it may be another run
  [version, uptime, authorized] = [status.version, status.uptime_s, status.authorized];
  const listing = await askJson("cameras");
  const { samples } = await askJson("history", { after: recent.at(-1)?.uptime_s ?? 0 });
  recent = [...recent, ...samples].filter((sample) => sample.uptime_s > uptime - RECENT_S);
  if (span === "whole" && performance.now() - wholeAt > WHOLE_EVERY_MS) {
    [whole, wholeAt] = [(await askJson("history", { span })).samples, performance.now()];
  }
  showStatus(status);
  showHeadline(showCameras(listing), listing.cameras.length, status);
  showCharts();
  document.body.classList.toggle("authorized", authorized);
  if (authorized && view !== "cameras") {
    offer(byId("names"), listing.cameras.map((camera) => camera.name));
    await (view === "events" ? showEvents() : showHours());
  }
  [heardAt, pause] = [Date.now(), listing.cameras.length > 100 ? 2000 : 1000];
}

function askForKey() {
  byId("rejected").hidden = !hasToken();
  if (!byId("login").open) byId("login").showModal();
}

function showFailure(error) {
  const locked = error instanceof Unauthorized;
  document.body.dataset.mood = locked ? "idle" : "bad";
  write(byId("headline"), locked ? "Locked" : "No answer from the server");
  document.title = `${byId("headline").textContent} · camloom`;
  byId("counts").replaceChildren();
  byId("lost").hidden = locked || !heardAt;
  if (locked) {
    askForKey();
  } else if (heardAt) {
    write(byId("lost"), `This is how it was ${duration((Date.now() - heardAt) / 1000)} ago. Trying again…`);
  }
}

byId("unlock").onclick = askForKey;
byId("login").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  byId("token").value = "";
  pollNow();
};
for (const button of byId("spans").children) {
  button.onclick = () => {
    [span, wholeAt] = [button.dataset.span, -Infinity];
    for (const each of button.parentNode.children) each.setAttribute("aria-pressed", each === button);
    pollNow();
  };
}
for (const button of byId("views").children) {
  button.onclick = () => {
    view = document.body.dataset.view = button.dataset.view;
    for (const each of button.parentNode.children) {
      each.setAttribute("aria-pressed", each === button);
      byId(each.dataset.view).hidden = each !== button;
    }
    if (view === "hours") showHours(true).catch(showFailure);
    pollNow();
  };
}
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
byId("add").onclick = addCamera;
byId("config").onclick = () => download("pipeline.yaml", "config").catch(showFailure);
byId("signout").onclick = () => {
  setToken("");
  location.reload(); // which leaves no picture behind
};
addEventListener("storage", () => location.reload()); // another tab has signed in or out
addEventListener("changed", pollNow);
document.addEventListener("visibilitychange", pollNow);
addEventListener("resize", showCharts);

keepFresh(() => (connected && authorized ? visibleTiles() : []));
for (;;) {
  isWoken = false;
  if (!document.hidden) {
    try {
      await poll();
      connected = byId("lost").hidden = true;
      byId("unlock").hidden = authorized;
      byId("rejected").hidden = !hasToken();
      if (authorized) byId("login").close();
    } catch (error) {
      connected = false;
      showFailure(error);
    }
    document.body.classList.toggle("stale", !connected);
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, isWoken ? 0 : pause);
  });
}
