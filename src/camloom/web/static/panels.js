// The four panels: a headline figure, a chart and its legend.

import { draw } from "./chart.js";
import { bytes, element, rate, seconds, short } from "./text.js";

// Amber and red are kept for trouble.
const [TEAL, BLUE, VIOLET, AMBER] = ["#5fd4b0", "#6cb2ff", "#b79cff", "#f5b84d"];
const STAGE_COLOURS = [BLUE, VIOLET, TEAL, "#f29ad0", "#d3e27a", "#aab7c8", "#5f7fe8", "#c9a189"];
const NOW_SAMPLES = 5;
const STAGE_SAMPLES = 60; // so that a stall now and then stays in the figures

function mean(samples, key) {
  const values = samples.filter((sample) => key in sample).map((sample) => sample[key]);
  return values.length ? values.reduce((sum, value) => sum + value) / values.length : null;
}

// All of a stage's time over all of its frames. A second with a stall has few frames, and much of the time.
function frameTime(samples, key) {
  const busy = key.replace(/frame_s$/, "busy");
  const some = samples.filter((sample) => sample[key] && sample[busy]);
  const sum = (part) => some.reduce((total, sample) => total + part(sample), 0);
  return some.length ? sum((x) => x[busy]) / sum((x) => x[busy] / x[key]) : mean(samples, key);
}

const stageKeys = (samples) => [...new Set(samples.flatMap(Object.keys))].filter((key) => key.endsWith(".frame_s"));

// With more stages than colours, the slowest.
function stageLines(samples) {
  const keys = stageKeys(samples);
  const slowest = [...keys].sort((a, b) => mean(samples, b) - mean(samples, a)).slice(0, STAGE_COLOURS.length);
  return keys
    .filter((key) => slowest.includes(key))
    .map((key, index) => ({ key, label: key.slice(0, -".frame_s".length), colour: STAGE_COLOURS[index] }));
}

// `samples` are charted. The figures always come from the end of `recent`.
export function showPanels(samples, recent) {
  const last = recent.slice(-NOW_SAMPLES);
  const minute = recent.slice(-STAGE_SAMPLES);
  const value = (key) => (key.endsWith(".frame_s") ? frameTime(minute, key) : mean(last, key));
  const now = (key, format) => (value(key) === null ? "–" : format(value(key)));

  function show(id, figure, note, lines, options) {
    const panel = document.getElementById(id);
    const [number, ...unit] = figure.split(" ");
    panel.querySelector(".figure").replaceChildren(element("b", number), ` ${[...unit, note].join(" ")}`);
    const present = lines.filter((line) => samples.some((sample) => line.key in sample));
    panel.querySelector("ul").replaceChildren(
      ...present.map((line) => {
        const item = element("li");
        item.append(element("span", line.label), element("b", now(line.key, options.legend ?? options.format)));
        item.style.setProperty("--colour", line.colour);
        return item;
      }),
    );
    const values = present.map((line) => samples.map((sample) => (options.log ? sample[line.key] || null : (sample[line.key] ?? null))));
    draw(panel.querySelector(".chart"), [samples.map((x) => x.time ?? x.uptime_s), ...values], present, options);
  }

  const throughput = [
    { key: "processed_per_s", label: "processed", colour: TEAL, fill: true },
    { key: "dropped_per_s", label: "dropped", colour: AMBER, fill: true },
  ];
  const perSecond = (value) => `${rate(value)}/s`;
  show("throughput", now("processed_per_s", rate), "frames/s", throughput, { format: short, legend: perSecond });

  const latency = [
    { key: "latency.p50_s", label: "median", colour: BLUE, fill: true },
    { key: "latency.p99_s", label: "99th percentile", colour: VIOLET },
  ];
  const median = now("latency.p50_s", seconds);
  show("latency", median, median === "–" ? "no live frames" : "", latency, { format: seconds });

  const stages = stageLines(samples);
  const total = stageKeys(minute).reduce((sum, key) => sum + value(key), 0);
  show("stages", total ? seconds(total) : "–", "a frame", stages, { format: seconds, log: true });

  const memory = [
    { key: "host_bytes", label: "host", colour: VIOLET, fill: true },
    { key: "gpu_bytes", label: "GPU", colour: TEAL },
  ];
  show("memory", now("host_bytes", bytes), "", memory, { format: bytes });
}
