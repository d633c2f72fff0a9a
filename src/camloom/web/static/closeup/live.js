// Live video with its results drawn on it. docs/serving.md has the stream's format.

import { ask } from "../server.js";

const TRAIL_S = 2;
// Between COCO's 17 points.
const LIMBS = [[1, 2], [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 11], [6, 12], [11, 12], [5, 7], [7, 9], [6, 8], [8, 10],
  [11, 13], [13, 15], [12, 14], [14, 16]];
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// Of the frames that have piled up, only the newest.
async function* framesOf(response) {
  const reader = response.body.getReader();
  let data = new Uint8Array();
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const joined = new Uint8Array(data.length + chunk.value.length);
    joined.set(data);
    joined.set(chunk.value, data.length);
    let newest = null;
    for (data = joined; data.length >= 8; ) {
      const sizes = new DataView(data.buffer, data.byteOffset);
      const middle = 8 + sizes.getUint32(0);
      const end = middle + sizes.getUint32(4);
      if (data.length < end) break;
      if (end > middle) newest = [data.subarray(8, middle), data.subarray(middle, end)];
      data = data.subarray(end);
    }
    if (document.hidden) return reader.cancel();
    if (newest) yield [JSON.parse(new TextDecoder().decode(newest[0])), await createImageBitmap(new Blob([newest[1]]))];
  }
}

// COCO's run lengths go down the columns. Each is written five bits at a time, as a difference from the last but one.
function* columnsOf({ size: [height], counts }) {
  const runs = [];
  for (let at = 0, position = 0; at < counts.length; ) {
    let [value, shift, digit] = [0, 0, 32];
    for (; digit & 32; shift += 5) value |= ((digit = counts.charCodeAt(at++) - 48) & 31) << shift;
    if (digit & 16) value |= -1 << shift;
    const end = position + (runs[runs.length] = value + (runs.length > 2 ? runs.at(-2) : 0));
    while (runs.length % 2 === 0 && position < end) {
      const length = Math.min(end - position, height - (position % height));
      yield [Math.floor(position / height), position % height, length];
      position += length;
    }
    position = end;
  }
}

function stroke(pen, points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

function drawObject(pen, found, unit, trail, parentColour) {
  const { box, label, score, track_id: track, mask, corners, keypoints, keypoint_scores: sure } = found;
  const colour = parentColour ?? `hsl(${(50 + 137.5 * (track ?? found.class_id)) % 360} 100% 67%)`;
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 2 * unit, globalAlpha: 0.4 });
  pen.beginPath();
  for (const [x, y, length] of mask ? columnsOf(mask) : []) pen.rect(x, y, 1, length);
  pen.fill();
  pen.globalAlpha = 1;
  if (trail) stroke(pen, trail);
  if (corners) stroke(pen, [...corners, corners[0]]);
  else pen.strokeRect(box[0], box[1], box[2] - box[0], box[3] - box[1]);
  const isSeen = (index) => (sure?.[index] ?? 1) >= 0.5;
  keypoints?.forEach(([x, y], index) => isSeen(index) && pen.fillRect(x - 2 * unit, y - 2 * unit, 4 * unit, 4 * unit));
  for (const limb of keypoints?.length === 17 ? LIMBS : []) if (limb.every(isSeen)) stroke(pen, limb.map((x) => keypoints[x]));
  const answers = Object.values(found.attributes ?? {}).map((answer) => answer.label);
  const text = [label, track ? `#${track}` : score.toFixed(2), found.text, ...answers].filter(Boolean).join(" ");
  const top = Math.max(box[1] - 15 * unit, 0);
  pen.fillRect(box[0] - unit, top, pen.measureText(text).width + 6 * unit, 15 * unit);
  pen.fillStyle = "#0b0f15";
  pen.fillText(text, box[0] + 2 * unit, top + 11.5 * unit);
  for (const child of found.children ?? []) drawObject(pen, child, unit, null, colour);
}

function paint(canvas, frame, picture, trails) {
  // No smaller than it is shown, so that the labels are sharp.
  const width = Math.round(Math.max(picture.width, Math.min(canvas.clientWidth * devicePixelRatio, 1920)));
  const height = Math.round((width * picture.height) / picture.width);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.resetTransform();
  pen.drawImage(picture, 0, 0, width, height);
  if (!frame) return;
  const unit = frame.width / Math.max(canvas.clientWidth, 480);
  pen.scale(width / frame.width, height / frame.height);
  pen.font = `600 ${12 * unit}px system-ui, sans-serif`;
  for (const [track, trail] of trails) {
    while (trail.length && frame.time - trail[0][2] > TRAIL_S) trail.shift();
    if (!trail.length) trails.delete(track);
  }
  for (const found of [...frame.objects].reverse()) {
    try {
      const { box, track_id: track } = found;
      if (track) trails.set(track, [...(trails.get(track) ?? []), [(box[0] + box[2]) / 2, box[3], frame.time]]);
      drawObject(pen, found, unit, trails.get(track));
    } catch {
      // A probe may have put anything into it.
    }
  }
}

// Until `signal` ends it, through outages. A hidden tab asks for nothing.
export async function watch(name, canvas, onFrame, signal) {
  for (; !signal.aborted; await sleep(500)) {
    if (document.hidden) continue;
    const trails = new Map();
    try {
      for await (const [frame, picture] of framesOf(await ask("live", { name }, { signal }))) {
        if (!signal.aborted) {
          paint(canvas, frame, picture, trails);
          onFrame(frame ?? picture);
        }
        picture.close();
      }
    } catch {
      // The next poll says what is wrong.
    }
  }
}
