import { el, svg } from "./dom.js";
import { clock, duration, lengthOf, succeeded, sum } from "./format.js";

const minute = 60_000;
const height = 190;
const margin = { left: 54, right: 10, top: 10, bottom: 24 };

/**
 * Estimates a quantile, within its bucket. Each is twice as wide as the one before.
 * @param {number[]} counts
 * @param {number} share
 * @param {number} firstBucket
 */
export function quantile(counts, share, firstBucket) {
  let rank = share * sum(counts);
  for (const [i, count] of counts.entries()) {
    if (count > 0 && rank <= count) return firstBucket * 2 ** (i - 1 + rank / count);
    rank -= count;
  }
  return 0;
}

/** @type {(activity: Activity) => Series[]} */
export const latencySeries = ({ latencies, first_bucket_ms }) =>
  [99, 90, 50].map((p) => ({ kind: "p" + p, points: latencies.map(({ at, counts }) => [Date.parse(at), quantile(counts, p / 100, first_bucket_ms)]) }));

/** @type {(activity: Activity) => Series[]} */
export const wakeSeries = ({ wakes }) =>
  ["stopped", "placed", "suspended"].map((from) => ({
    kind: "from-" + from,
    points: wakes.filter((wake) => wake.from === from && succeeded(wake)).map((wake) => [Date.parse(wake.at), lengthOf(wake)]),
  }));

/**
 * Plots up to the last quarter of an hour, on a logarithmic scale. Points that are no further
 * apart than joinWithin are joined.
 * @param {Series[]} all
 * @param {{now: number, width: number, joinWithin: number, label: string, empty: string}} options
 */
export function plot(all, { now, width, joinWithin, label, empty }) {
  const series = all.map(({ kind, points }) => ({ kind, points: points.filter(([at, ms]) => ms > 0 && at > now - 15 * minute) }));
  const points = series.flatMap((s) => s.points);
  if (points.length === 0) return [el("p.empty", empty)];

  const age = now - Math.min(...points.map(([at]) => at));
  const span = minute * ([1, 3, 6].find((minutes) => age < minutes * minute) ?? 15);
  const powers = points.map(([, ms]) => Math.log10(ms));
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  const x = (/** @type {number} */ at) => Math.round(margin.left + (width - margin.left - margin.right) * Math.min(1 - (now - at) / span, 1));
  const y = (/** @type {number} */ ms) => Math.round(margin.top + ((height - margin.top - margin.bottom) * (high - Math.log10(ms))) / (high - low));

  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  for (let power = low; power <= high; power++) {
    const level = y(10 ** power);
    chart.append(svg("line", { x1: margin.left, x2: width - margin.right, y1: level, y2: level }));
    chart.append(svg("text", { x: margin.left - 8, y: level + 4, "text-anchor": "end" }, duration(10 ** power)));
  }
  for (const [third, anchor] of ["end", "middle", "middle", "start"].entries()) {
    const before = (span * third) / 3;
    const text = third === 0 ? "now" : before % minute ? `${before / 1000} s ago` : `${before / minute} min ago`;
    chart.append(svg("text", { x: x(now - before), y: height - 4, "text-anchor": anchor }, text));
  }
  for (const { kind, points } of series) {
    const joined = (/** @type {number} */ i) => i > 0 && Math.abs(points[i][0] - points[i - 1][0]) < joinWithin;
    const line = svg("path", { d: points.map(([at, ms], i) => `${joined(i) ? "L" : "M"}${x(at)} ${y(ms)}`).join("") });
    const dots = points.map(([at, ms]) => svg("circle", { cx: x(at), cy: y(ms), r: joinWithin ? 2 : 3.5 }, svg("title", {}, `${duration(ms)} at ${clock(at)}`)));
    chart.append(svg("g", { class: kind }, line, ...dots));
  }
  return [chart];
}
