import { bar, el, set } from "./dom.js";
import { counted } from "./format.js";

/** Beyond this many on a host, machines are marks without names. */
const mostNamed = 8;

/** @param {Overview} overview */
export function regions({ hosts, machines }) {
  return [...new Set(hosts.map((host) => host.region))].sort().map((region) => {
    const own = hosts.filter((host) => host.region === region);
    const heading = el("div.heading", el("h3", region), el("span.faint", counted(own.length, "node")));
    return el("article.card.region", heading, ...own.map((host) => hostRow(host, machines.filter((m) => m.host === host.name))));
  });
}

/**
 * @param {Host} host
 * @param {Machine[]} machines
 */
function hostRow(host, machines) {
  const lost = host.status !== "ok";
  const name = el("div.name", el("b", host.name), host.edge && el("span.tag", "edge"), host.cordoned && el("span.tag.warn", "cordoned"), lost && el("span.tag.bad", "unreachable"));
  const chips = machines.map((m) => chip(m, lost, machines.length <= mostNamed));
  return el(lost ? "div.host.lost" : "div.host", name, host.host && memory(host), host.host && el("div.machines", ...chips, chips.length === 0 && el("span.faint", "no machines")));
}

/** @param {Host} host */
function memory({ used, capacity }) {
  const whole = capacity?.memory_mb ?? 0;
  const gigabytes = (/** @type {number} */ mb) => Number((mb / 1024).toFixed(1));
  const label = el("span.faint", `${gigabytes(used.memory_mb)} of ${gigabytes(whole)} GB`);
  return set(el("div.memory", el("span.track", bar("used", 0, used.memory_mb / (whole || 1))), label), { title: "Memory that machines hold" });
}

/**
 * @param {Machine} m
 * @param {boolean} lost
 */
function kindOf(m, lost) {
  if (m.ailing || lost) return "ailing";
  if (!["stopped", "suspended", "created"].includes(m.state)) return "awake";
  if (m.standby) return "standby";
  return m.state === "suspended" ? "suspended" : "stopped";
}

/**
 * @param {Machine} m
 * @param {boolean} lost
 * @param {boolean} named
 */
function chip(m, lost, named) {
  const kind = kindOf(m, lost);
  const state = lost ? "unknown" : kind === "standby" ? kind : m.state;
  const notes = [m.release && "v" + m.release, m.standby && kind !== "standby" && "a standby on duty", m.on_demand && "placed by a request", m.cordoned && "cordoned"];
  const title = [`${m.app}: ${m.name} (${m.id})`, state, ...notes].filter(Boolean).join(", ");
  const link = el(named ? "a.chip" : "a.chip.bare", el("i.mark." + kind), named && m.app, named && el("span.faint", m.cordoned ? state + ", cordoned" : state));
  return set(link, { href: "#app=" + encodeURIComponent(m.app), title, "aria-label": title });
}
