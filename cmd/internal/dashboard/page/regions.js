import { bar, el, set } from "./dom.js";
import { appLink, counted } from "./format.js";

/** Beyond this many on a host, only machines in trouble are named, and the rest are marks. */
const mostNamed = 8;

/** @param {Machine} m */
const inTrouble = (m) => m.verdict === "failing" || m.verdict === "unknown" || Boolean(m.volume_problem);

/**
 * @param {Host[]} hosts
 * @param {App[]} apps
 */
export function regions(hosts, apps) {
  const machines = apps.flatMap((app) => app.machines.map((m) => ({ ...m, app: app.name })));
  return [...new Set(hosts.map((host) => host.region))].sort().map((region) => {
    const own = hosts.filter((host) => host.region === region);
    const heading = el("div.heading", el("h3", region), el("span.faint", counted(own.length, "node")));
    return el("article.card.region", heading, ...own.map((host) => hostRow(host, machines.filter((m) => m.host === host.name))));
  });
}

/**
 * @param {Host} host
 * @param {(Machine & {app: string})[]} machines
 */
function hostRow(host, machines) {
  const lost = host.status !== "ok";
  const name = el("div.name", el("b", host.name), host.edge && el("span.tag", "edge"), host.cordoned && el("span.tag.warn", "cordoned"), lost && el("span.tag.bad", "unreachable"));
  const troubled = machines.filter(inTrouble).map((m) => chip(m, true));
  const others = machines.filter((m) => !inTrouble(m)).map((m) => chip(m, machines.length <= mostNamed));
  const chips = el("div.machines", ...troubled, ...others, machines.length === 0 && el("span.faint", "no machines"));
  return el(lost ? "div.host.lost" : "div.host", name, host.host && memory(host), host.host && chips);
}

/** @param {Host} host */
function memory({ used, capacity }) {
  const whole = capacity?.memory_mb ?? 0;
  const gigabytes = (/** @type {number} */ mb) => Number((mb / 1024).toFixed(1));
  const label = el("span.faint", `${gigabytes(used.memory_mb)} of ${gigabytes(whole)} GB`);
  return set(el("div.memory", el("span.track", bar("used", 0, used.memory_mb / (whole || 1))), label), { title: "Memory that machines hold" });
}

/** @param {Machine} m */
export function markOf({ verdict, state }) {
  const asleep = state === "suspended" || state === "suspending" ? "suspended" : "stopped";
  const kinds = { awake: "awake", starting: "starting", asleep, standby: "standby", failing: "ailing", unknown: "ailing", leaving: "stopped" };
  return el("i.mark." + kinds[verdict]);
}

/**
 * @param {Machine & {app: string}} m
 * @param {boolean} named
 */
function chip(m, named) {
  const onDuty = m.standby_for && m.verdict === "awake";
  const words = [m.verdict === "asleep" ? m.state : m.verdict, onDuty && "by failover", m.cordoned && "cordoned", m.volume_problem && "volume nearly full"];
  const state = words.filter(Boolean).join(", ");
  const notes = [m.release && "v" + m.release, m.on_demand && "placed by a request", m.health !== "-" && m.health];
  const title = [`${m.app}: ${m.name} (${m.id})`, state, ...notes].filter(Boolean).join(", ");
  const link = el(named ? "a.chip" : "a.chip.bare", markOf(m), named && m.app, named && el(inTrouble(m) ? "span.bad" : "span.faint", state));
  return set(link, { href: appLink(m.app), title, "aria-label": title });
}
