// Logs are polled, not streamed. A browser opens at most six connections to one node for all its
// tabs together, and a stream would keep one of those for as long as its tab is open.

import { getLogs } from "./api.js";
import { byID, el, show } from "./dom.js";
import { clock } from "./format.js";

const keptLines = 500;
/** A poll asks for this many lines, and for all only if these do not reach back to those that it has. */
const polledLines = 50;
const pane = byID("logs");

let shownApp = "";
/** @type {LogLine[]} oldest first */
let lines = [];

/** @param {string} app the one whose logs to show, or none */
export function showLogsOf(app) {
  if (app === shownApp) return;
  shownApp = app;
  lines = [];
  pane.replaceChildren();
  byID("logs-of").textContent = app;
}

/** Fetches the shown app's newest lines, which the node has put in order. */
export async function refreshLogs() {
  const app = shownApp;
  if (!app) return;
  const fresh = (await extend(app, lines)) ?? (await getLogs(app, keptLines));
  if (app !== shownApp) return;
  lines = fresh.slice(-keptLines);
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
  show(pane, lines.map(row));
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/**
 * Returns the known lines with the newest after them, or nothing if some might be missing in between.
 * @param {string} app
 * @param {LogLine[]} known
 */
async function extend(app, known) {
  const hostWasMissing = known.some((line) => !line.machine);
  if (known.length < polledLines || hostWasMissing) return;
  const newest = await getLogs(app, polledLines);
  const first = newest[0];
  const overlap = known.findIndex(({ time, machine, text }) => time === first?.time && machine === first.machine && text === first.text);
  if (overlap >= 0) return [...known.slice(0, overlap), ...newest];
}

/** @param {LogLine} line */
function row({ time, machine, stream, text }) {
  const plain = text.replace(/\x1b\[[0-9;]*m/g, "");
  return el(stream === "rouse" ? "div.faint" : "div", el("span.faint", `${clock(time)} ${machine.slice(0, 6)} `), plain);
}
