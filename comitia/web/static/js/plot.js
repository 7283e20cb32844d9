// One figure for each day, as bars.
import { useEffect, useRef } from "../vendor/preact.js";
import uPlot from "../vendor/uplot.js";
import { html } from "./ui.js";

const DAY = 86400;
const dayName = (seconds) => new Date(seconds * 1000).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });

/** `days` are seconds since 1970, at midnight in UTC. */
export function Plot({ label, days, values, format }) {
  const box = useRef();
  useEffect(() => {
    const style = getComputedStyle(box.current);
    const colour = (name) => () => style[name];
    const axis = { stroke: colour("color"), font: "12px Inter, sans-serif", ticks: { show: false } };
    const plot = new uPlot({
      width: box.current.clientWidth,
      height: 220,
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      cursor: { drag: { x: false }, y: false },
      scales: { x: { range: [days[0] - DAY / 2, days.at(-1) + DAY / 2] }, y: { range: (_, low, high) => [0, high * 1.1 || 1] } },
      axes: [
        { ...axis, grid: { show: false }, size: 30, gap: 10, space: 70, incrs: [1, 2, 7, 14, 30].map((n) => n * DAY), values: (_, ticks) => ticks.map(dayName) },
        { ...axis, size: 64, grid: { stroke: colour("borderTopColor"), width: 1 }, values: (_, ticks) => ticks.map(format) },
      ],
      series: [
        { label: "Day", value: (_, day) => (day ? dayName(day) : "–") },
        { label, width: 0, fill: colour("outlineColor"), points: { show: false }, paths: uPlot.paths.bars({ size: [0.7, 40], radius: 0.15 }),
          value: (_, value) => (value == null ? "–" : format(value)) },
      ],
    }, [days, values], box.current);
    const observer = new ResizeObserver(([{ target }]) => plot.setSize({ width: target.clientWidth, height: 220 }));
    const redraw = () => plot.redraw(true, true);
    observer.observe(box.current);
    addEventListener("theme", redraw);
    return () => {
      removeEventListener("theme", redraw);
      observer.disconnect();
      plot.destroy();
    };
  }, [JSON.stringify([days, values])]);
  return html`<div class="plot" ref=${box} role="img" aria-label="${label} by day. The table of days has the figures." />`;
}
