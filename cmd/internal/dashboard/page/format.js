import { el } from "./dom.js";

/** @param {number} ms */
export function duration(ms) {
  if (ms >= 1000) return Number((ms / 1000).toPrecision(3)) + " s";
  return Number(ms.toPrecision(ms < 1 ? 2 : 3)) + " ms";
}

/** @param {number} share */
export const percent = (share) => Math.floor(100 * share) + "%";

/** @param {string | number} time */
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23", timeStyle: "medium" });

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** @param {Wake} wake */
export const lengthOf = (wake) => sum(wake.phases.map((phase) => phase.ms));

/**
 * Only a wake that has ended well has a length that can be compared with others.
 * @param {Wake} wake
 */
export const succeeded = (wake) => !wake.error && !wake.pending;

/** @param {App[]} apps */
export const shareAsleep = (apps) => sum(apps.map((app) => app.asleep_seconds)) / (sum(apps.map((app) => app.life_seconds)) || 1);

/** @param {string} app */
export const appLink = (app) => "#app=" + encodeURIComponent(app);

/**
 * Sets what a sentence has between backticks as code.
 * @param {string} sentence
 */
export const withCode = (sentence) => sentence.split(/`([^`]+)`/).map((part, i) => (i % 2 ? el("code", part) : part));
