import { bar, el, set } from "./dom.js";
import { clock, duration, lengthOf } from "./format.js";

const mostShown = 8;

/** @type {Record<string, string>} */
const meanings = {
  route: "from the edge to the machine's host, with any placement",
  prepare: "until the host began to start the machine",
  start: "until its process ran",
  ready: "until it listened, and passed its checks",
  respond: "until the head of its first response",
};

/** @param {Wake[]} newestFirst */
export function wakes(newestFirst) {
  if (newestFirst.length === 0) return [el("p.empty", "Nothing has woken lately. The next request to a sleeping app appears here.")];
  return newestFirst.slice(0, mostShown).map((wake) => el("article.wake", cause(wake), waterfall(wake), outcome(wake)));
}

/** @param {Wake} wake */
function cause({ cause, app, host, from, at }) {
  const request = [cause.method, (cause.host ?? "") + (cause.path ?? "")].join(" ").trim();
  return el(
    "div.cause",
    el("div", el("b", app), el("span.faint", ` ${from === "placed" ? "placed" : "from " + from} on ${host}, ${clock(at)}`)),
    request ? set(el("code", request), { title: request }) : el("div", cause.reason ?? "a request"),
    cause.user_agent && set(el("div.faint.agent", cause.user_agent), { title: cause.user_agent }),
  );
}

/** @param {Wake} wake */
function waterfall(wake) {
  const whole = lengthOf(wake) || 1;
  let begun = 0;
  return el("div.waterfall", ...wake.phases.map(({ name, ms }, i) => {
    const underWay = wake.pending && i === wake.phases.length - 1;
    const track = el(underWay ? "span.lane.pending" : "span.lane", bar(name, begun / whole, ms / whole));
    begun += ms;
    return set(el("div.phase", el("span", name), track, el("span", duration(ms))), { title: meanings[name] ?? name });
  }));
}

/** @param {Wake} wake */
function outcome(wake) {
  if (wake.pending) return el("div.outcome", el("strong.faint", duration(lengthOf(wake))), el("span.tag.warn", "still waking"));
  const failed = wake.error || (wake.status ?? 0) >= 500;
  const result = wake.error ?? wake.status?.toString();
  return el("div.outcome", el("strong", duration(lengthOf(wake))), result && el(failed ? "span.tag.bad" : "span.tag", result));
}
