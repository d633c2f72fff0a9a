// One line chart on a canvas.

import { duration } from "./text.js";

const [RULE, LABEL] = ["#222b38", "#8593a6"];

// Each axis is its ticks, and where a value lies between the bottom (0) and the top (1).
function linearAxis(values) {
  const half = (Math.max(...values) || 1) * 0.55;
  const power = 10 ** Math.floor(Math.log10(half));
  const step = power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((each) => each * power >= half);
  return { ticks: [0, step, 2 * step], place: (value) => value / (2 * step) };
}

// Stages differ a thousandfold, and on this axis a doubling looks the same in each.
function logAxis(values) {
  const exponent = (value) => Math.log10(Math.max(value, 1e-7));
  const low = Math.floor(exponent(Math.min(...values)));
  const high = Math.max(Math.ceil(exponent(Math.max(...values))), low + 1);
  const ticks = [];
  for (let at = high; at >= low; at -= high - low > 3 ? 2 : 1) ticks.push(10 ** at);
  return { ticks, place: (value) => (exponent(value) - low) / (high - low) };
}

// Means over `width` seconds, in runs that break where samples lack the key. The bins are fixed in time, so that
// the line slides along without shimmering.
function runsOf(samples, key, width) {
  const bins = new Map();
  for (const sample of samples) {
    const index = Math.floor(sample.uptime_s / width);
    if (!bins.has(index)) bins.set(index, { time: 0, sum: 0, count: 0 });
    const bin = bins.get(index);
    bin.time = sample.uptime_s;
    if (key in sample) Object.assign(bin, { sum: bin.sum + sample[key], count: bin.count + 1 });
  }
  const runs = [[]];
  for (const bin of bins.values()) {
    if (bin.count) runs.at(-1).push([bin.time, bin.sum / bin.count]);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}

// `lines` have a key, a colour and perhaps a fill.
export function draw(canvas, samples, lines, { format, log = false }) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  if (samples.length < 2 || !lines.length) return;
  const [start, end] = [samples[0].uptime_s, samples.at(-1).uptime_s];
  const traces = lines.map((line) => ({ ...line, runs: runsOf(samples, line.key, Math.ceil((end - start) / 150)) }));
  const axis = (log ? logAxis : linearAxis)(traces.flatMap((trace) => trace.runs.flat().map((point) => point[1])));

  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const em = parseFloat(style.fontSize);
  const [left, right, top, bottom] = [4.6 * em, width - 2, 0.7 * em, height - 1.5 * em];
  const x = (time) => left + ((right - left) * (time - start)) / (end - start);
  const y = (value) => bottom - (bottom - top) * axis.place(value);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `${em}px ${style.fontFamily}`, textBaseline: "middle", textAlign: "right" });
  for (const tick of axis.ticks) {
    pen.fillStyle = RULE;
    pen.fillRect(left, Math.round(y(tick)), right - left, 1);
    pen.fillStyle = LABEL;
    pen.fillText(tick ? format(tick) : "0", left - 0.5 * em, y(tick));
  }
  pen.fillText("now", right, height - 0.55 * em);
  pen.textAlign = "left";
  pen.fillText(`${duration(end - start > 90 ? end - start + 30 : end - start)} ago`, left, height - 0.55 * em);

  Object.assign(pen, { lineWidth: em / 6, lineJoin: "round", lineCap: "round" });
  for (const { runs, colour, fill } of traces.reverse()) {
    for (const run of runs) {
      pen.beginPath();
      pen.moveTo(x(run[0][0]) - 0.1, y(run[0][1])); // so that a lone point shows
      for (const [time, value] of run) pen.lineTo(x(time), y(value));
      pen.strokeStyle = colour;
      pen.stroke();
      if (!fill) continue;
      pen.lineTo(x(run.at(-1)[0]), bottom);
      pen.lineTo(x(run[0][0]), bottom);
      pen.fillStyle = `${colour}1f`;
      pen.fill();
    }
  }
}
