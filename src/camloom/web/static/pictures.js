// Fetches thumbnails for the canvases that are on screen, the stalest first.

import { ask } from "./server.js";

const MAX_FETCHES = 4; // of a browser's six connections; the rest are for the figures
const PER_S = { 160: 40, 320: 32, 480: 24, 640: 16, 1280: 5 }; // the server makes no more than this
const EACH_MS = 200;
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// A picture may be stretched a little before the next size is worth its cost.
function widthFor(canvas) {
  return Object.keys(PER_S).find((width) => width * 1.2 >= canvas.clientWidth * devicePixelRatio) ?? 1280;
}

async function refresh(view, width) {
  // Waiting for slow cameras would fill every connection. Their frames are collected on the next round.
  const response = await ask("thumbnail", { name: view.name, width, wait: view.fps >= 4 });
  if (response.status !== 200 || response.headers.get("Camera-Id") !== view.id) return;
  const picture = await createImageBitmap(await response.blob());
  if (!view.gone) {
    view.takenAt = performance.now() - 1000 * response.headers.get("Age");
    Object.assign(view.canvas, { width: picture.width, height: picture.height });
    view.canvas.getContext("2d").drawImage(picture, 0, 0);
    // Filling a 16:9 tile would crop too much from any other shape.
    view.canvas.classList.toggle("whole", Math.abs(picture.width / picture.height - 16 / 9) > 0.05);
  }
  picture.close();
}

// `wanted` gives the views that can be seen: each has a name, an id and a canvas.
export async function keepFresh(wanted) {
  let busy = 0;
  for (;;) {
    const due = performance.now() - EACH_MS;
    const views = busy < MAX_FETCHES && !document.hidden ? wanted() : [];
    const ready = views.filter((view) => !view.busy && (view.askedAt ?? -Infinity) < due);
    if (!ready.length) {
      await sleep(document.hidden ? 500 : 20);
      continue;
    }
    const view = ready.reduce((a, b) => ((b.askedAt ?? 0) < (a.askedAt ?? 0) ? b : a));
    const width = widthFor(view.canvas);
    Object.assign(view, { busy: true, askedAt: performance.now() });
    busy += 1;
    refresh(view, width)
      .catch(() => sleep(1000)) // the next poll says what is wrong
      .finally(() => {
        view.busy = false;
        busy -= 1;
      });
    await sleep(1000 / PER_S[width]);
  }
}
