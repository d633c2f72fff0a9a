// Charts over time, drawn by uPlot.

const [RULE, LABEL] = ["#222b38", "#8593a6"];
const charts = new WeakMap();

// `data` has the Unix times, and then each line's values. `lines` have a label, a colour and perhaps a fill.
export function draw(node, data, lines, { format, log = false, bars = false }) {
  const size = { width: node.clientWidth, height: node.clientHeight - (bars ? 48 : 0) };
  const kind = JSON.stringify(lines);
  const old = charts.get(node);
  if (!size.width) return;
  if (old?.kind === kind) {
    if (old.chart.width !== size.width || old.chart.height !== size.height) old.chart.setSize(size);
    old.chart.setData(data);
    return;
  }
  old?.chart.destroy();
  charts.delete(node);
  if (!lines.length) return;
  const style = getComputedStyle(node);
  const em = Math.round(parseFloat(style.fontSize)); // uPlot misreads a fraction
  const axis = { stroke: LABEL, font: `${em}px ${style.fontFamily}`, ticks: { show: false }, gap: 2 };
  const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { timeStyle: "short" });
  const times = bars ? { size: 4 * em } : { size: 1.6 * em, incrs: [60, 120, 300, 900, 3600, 21600, 86400, 604800] };
  const options = {
    ...size,
    legend: { show: bars },
    cursor: { show: bars, drag: { x: false } },
    scales: { y: log ? { distr: 3 } : { range: (_, low, high) => [0, 1.1 * high || 1] } },
    axes: [
      { ...axis, ...times, grid: { show: false }, space: 6 * em, ...(bars ? {} : { values: (_, x) => x.map(clock) }) },
      {
        ...axis,
        size: 4.8 * em,
        space: 2 * em,
        grid: { stroke: RULE, width: 1, filter: log ? powersOfTen : (_, ticks) => ticks },
        filter: log ? powersOfTen : (_, ticks) => ticks.map((x) => (bars && x % 1 ? null : x)),
        values: (_, ticks) => ticks.map((x) => (x === null ? "" : x ? format(x) : "0")),
      },
    ],
    series: [
      { label: "hour" },
      ...lines.map(({ label, colour, fill }, index) => ({
        label,
        stroke: colour,
        width: bars ? 0 : 1.5,
        points: { show: false },
        fill: bars ? colour : fill ? `${colour}1f` : undefined,
        paths: bars ? barsAt(index, lines.length) : undefined,
      })),
    ],
  };
  charts.set(node, { kind, chart: new uPlot(options, data, node) });
}

const powersOfTen = (_, ticks) => ticks.map((x) => (/^1e/.test(x.toExponential(0)) ? x : null));

// Side by side within each hour.
function barsAt(index, count) {
  const width = 3000 / count;
  const x0 = { unit: 1, values: (chart) => chart.data[0].map((hour) => hour + 300 + index * width) };
  return uPlot.paths.bars({ disp: { x0, size: { unit: 1, values: () => [width] } } });
}
