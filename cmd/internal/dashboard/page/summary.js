import { el } from "./dom.js";
import { counted, duration, lengthOf, percent, shareAsleep, succeeded, sum } from "./format.js";
import { quantile } from "./plot.js";

/**
 * @param {string} title
 * @param {string} value
 * @param {string} note
 */
const figure = (title, value, note) => el("div.card.figure", el("span.faint", title), el("strong", value), el("span.faint", note));

/**
 * @param {App[]} apps
 * @param {Activity} activity
 * @param {number} now
 */
export function figures(apps, { wakes, latencies, first_bucket_ms }, now) {
  const total = (/** @type {keyof Counts} */ what) => sum(apps.map((app) => app.counts[what]));
  const times = wakes.filter(succeeded).map(lengthOf).sort((a, b) => a - b);
  const recent = latencies.filter(({ at }) => Date.parse(at) > now - 60_000);
  const counts = recent[0]?.counts.map((_, i) => sum(recent.map((sample) => sample.counts[i]))) ?? [];
  const note = (/** @type {keyof Counts} */ what, /** @type {string} */ words) => total(what) && `${total(what)} ${words}`;
  const notes = [note("failing", "failing"), note("unknown", "unreachable"), note("starting", "starting"), note("on_duty", "by failover"), counted(total("standbys"), "standby")];
  return [
    figure("Machines awake", `${total("awake")} of ${total("total")}`, notes.filter(Boolean).join(", ")),
    figure("Time asleep", total("total") ? percent(shareAsleep(apps)) : "–", "in " + counted(apps.length, "app")),
    figure("Median wake", times.length ? duration(times[times.length >> 1]) : "–", "of the last " + counted(times.length, "wake")),
    figure("Median request", sum(counts) ? duration(quantile(counts, 0.5, first_bucket_ms)) : "–", `of ${sum(counts).toLocaleString()} in the last minute`),
  ];
}
