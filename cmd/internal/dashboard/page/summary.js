import { bar, el, set } from "./dom.js";
import { counted, duration, lengthOf, percent, sum } from "./format.js";
import { quantile } from "./plot.js";

/** @param {App[]} apps */
const shareAsleep = (apps) => sum(apps.map((app) => app.asleep_seconds)) / (sum(apps.map((app) => app.life_seconds)) || 1);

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
  const total = (/** @type {"machines" | "running" | "ailing" | "standbys"} */ what) => sum(apps.map((app) => app[what]));
  const times = wakes.filter((wake) => !wake.error).map(lengthOf).sort((a, b) => a - b);
  const recent = latencies.filter(({ at }) => Date.parse(at) > now - 60_000);
  const counts = recent[0]?.counts.map((_, i) => sum(recent.map((sample) => sample.counts[i]))) ?? [];
  const failing = total("ailing") ? `, ${total("ailing")} failing` : "";
  return [
    figure("Machines awake", `${total("running")} of ${total("machines")}`, counted(total("standbys"), "standby") + failing),
    figure("Time asleep", total("machines") ? percent(shareAsleep(apps)) : "–", "in " + counted(apps.length, "app")),
    figure("Median wake", times.length ? duration(times[times.length >> 1]) : "–", "of the last " + counted(times.length, "wake")),
    figure("Median request", sum(counts) ? duration(quantile(counts, 0.5, first_bucket_ms)) : "–", `of ${sum(counts).toLocaleString()} in the last minute`),
  ];
}

/** @param {App[]} apps */
export function sleepers(apps) {
  if (apps.length === 0) return [el("p.empty", "There are no apps. Deploy one with ", el("code", "rouse deploy"), ".")];
  return apps.map((app) => {
    const share = shareAsleep([app]);
    const state = `${app.running} of ${app.machines} awake` + (app.ailing ? `, ${app.ailing} failing` : "");
    const row = el("a.app", el("b", app.name), el("span.faint", state), el("span.track", bar("asleep", 0, share)), el("strong", percent(share)));
    return set(row, { href: "#app=" + encodeURIComponent(app.name) });
  });
}
