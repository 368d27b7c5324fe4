// Draws the traffic charts with uPlot.
import uPlot from "../vendor/uplot.js";

const HEIGHT = 116;
const compact = new Intl.NumberFormat("en", { notation: "compact" });

// Resolves a CSS variable to a colour, because a canvas cannot use the variable itself.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function draw(element, series) {
  const names = element.dataset.lines.split(" ");
  const isLatency = names.length > 1;
  // A day is counted from midnight UTC, so it is named in UTC.
  const timeFormat = series.span < 86400 ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric", timeZone: "UTC" };
  const formatTime = (seconds) => new Date(seconds * 1000).toLocaleString("en", timeFormat);
  const axis = { stroke: () => colour("muted"), font: "11px system-ui, sans-serif", ticks: { show: false }, gap: 4 };
  const showValuesAtCursor = ({ cursor: { idx } }) => {
    const values = names.map((name) => (isLatency ? `${name} ${series[name][idx] ?? "—"} ms` : series[name][idx]?.toLocaleString("en")));
    element.nextElementSibling.textContent = idx == null ? "" : [formatTime(series.starts[idx]), ...values].join(" · ");
  };
  const line = (name) => {
    const paint = () => colour(`line-${name}`);
    return isLatency ? { stroke: paint, width: 1.5, points: { show: true, size: 3, fill: paint } } : { fill: paint, width: 0, paths: uPlot.paths.bars({ size: [0.7] }), points: { show: false } };
  };
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: (_, first, last) => [first - series.span / 2, last + series.span / 2] },
      y: { range: (_, __, max) => [0, Math.max(2, (max ?? 0) * 1.05)] },
    },
    axes: [
      { ...axis, size: 20, space: 56, grid: { show: false }, values: (_, times) => times.map(formatTime) },
      { ...axis, size: 36, space: 26, grid: { stroke: () => colour("line"), width: 1 }, values: (_, ticks) => ticks.map((tick) => (isLatency || Number.isInteger(tick) ? compact.format(tick) : "")) },
    ],
    series: [{}, ...names.map(line)],
    hooks: { setCursor: [showValuesAtCursor] },
  };
  const chart = new uPlot(options, [series.starts, ...names.map((name) => series[name])], element);
  new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT })).observe(element);
  addEventListener("themed", () => chart.redraw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.redraw());
}

for (const group of document.querySelectorAll(".charts")) {
  const series = JSON.parse(group.dataset.series);
  for (const element of group.querySelectorAll(".chart")) draw(element, series);
}
