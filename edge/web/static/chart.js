import { h, svg } from "./dom.js";
import { empty } from "./ui.js";

const SERIES = { p50: "Median", p99: "99th percentile" };

/** `points` have a time and milliseconds for each of SERIES. The labels are HTML, so they stay legible at any width. */
export function latencyChart(points) {
  if (points.length === 0) return empty("Nothing has been timed yet.");
  const highest = Math.max(...points.map((point) => point.p99), 0.1);
  const top = [1, 2, 4, 6, 8, 10].map((step) => step * 10 ** Math.floor(Math.log10(highest))).find((value) => value >= highest);
  const [first, last] = [points[0], points.at(-1)];
  const drawn = points.length > 1 ? points : [first, { ...first, time: first.time + 1 }];
  const x = (time) => (100 * (time - first.time)) / (drawn.at(-1).time - first.time);
  const line = (name) => svg("polyline", { class: name, points: drawn.map((point) => `${x(point.time)},${100 - (100 * point[name]) / top}`).join(" ") });
  const clock = (point) => h("span", {}, new Date(point.time).toLocaleTimeString());
  return h("figure", { class: "chart" },
    h("figcaption", {}, Object.entries(SERIES).map(([name, label]) => h("span", { class: name }, `${label} `, h("b", {}, `${last[name].toFixed(1)} ms`)))),
    h("div", { class: "y" }, [top, top / 2, 0].map((value) => h("span", {}, `${+value.toPrecision(3)} ms`))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path", { d: "M0 0h100M0 50h100M0 100h100" }), Object.keys(SERIES).map(line)),
    h("div", { class: "x" }, clock(first), clock(last)));
}
