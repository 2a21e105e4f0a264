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
