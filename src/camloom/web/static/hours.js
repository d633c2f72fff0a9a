// The counts of lines and zones by the hour.

import { draw } from "./chart.js";
import { askJson, download } from "./server.js";
import { byId, count, write } from "./text.js";

const [form, hint, chart] = ["form", ".hint", ".chart"].map((part) => byId("hours").querySelector(part));
const KINDS = { in: "#5fd4b0", out: "#6cb2ff", entered: "#b79cff", left: "#aab7c8", dwell: "#f29ad0" };
const [HOUR_S, EVERY_MS] = [3600, 10000];
let [askedAt, asked] = [-Infinity, 0];

function query() {
  const { days, ...filters } = Object.fromEntries(new FormData(form));
  return { ...filters, since: (Math.floor(Date.now() / 1000 / HOUR_S) + 1 - 24 * days) * HOUR_S };
}

export async function showHours(now = false) {
  if (!now && performance.now() - askedAt < EVERY_MS) return;
  const [wanted, turn] = [query(), ++asked];
  askedAt = performance.now();
  const rows = new Map((await askJson("counts", { ...wanted, sum: true })).hours.map((row) => [row.hour, row]));
  if (turn !== asked) return;
  const hours = Array.from({ length: 24 * form.elements.days.value + 1 }, (_, index) => wanted.since + index * HOUR_S);
  const total = (kind) => [...rows.values()].reduce((sum, row) => sum + row[kind], 0);
  const kinds = Object.keys(KINDS).filter(total);
  write(hint, kinds.map((kind) => `${count(total(kind))} ${kind}`).join("  ·  ") || "Nothing was counted in this time.");
  const values = kinds.map((kind) => hours.map((hour) => rows.get(hour)?.[kind] ?? 0));
  draw(chart, [hours, ...values], kinds.map((label) => ({ label, colour: KINDS[label] })), { format: count, bars: true });
}

const tell = (error) => write(hint, error.message);
form.oninput = () => showHours(true).catch(tell);
form.onsubmit = (event) => event.preventDefault();
form.querySelector("button").onclick = () => download("counts.csv", "counts", { ...query(), format: "csv" }).catch(tell);
