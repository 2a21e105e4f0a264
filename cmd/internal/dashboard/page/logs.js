import { followLogs } from "./api.js";
import { byID, el } from "./dom.js";
import { clock } from "./format.js";

const keptLines = 500;
const retryDelay = 2000;
const pane = byID("logs");

let shown = "";
let following = new AbortController();

/** @param {string} app the one whose logs to follow, or none */
export function showLogsOf(app) {
  if (app === shown) return;
  following.abort();
  [shown, following] = [app, new AbortController()];
  pane.replaceChildren();
  byID("logs-of").textContent = app;
  if (app) follow(app, following.signal);
}

/**
 * @param {string} app
 * @param {AbortSignal} signal
 */
async function follow(app, signal) {
  while (!signal.aborted) {
    try {
      let fresh = true;
      for await (const lines of followLogs(app, keptLines, signal)) {
        if (signal.aborted) return;
        if (fresh) pane.replaceChildren(); // a new stream repeats the earlier lines
        fresh = false;
        append(lines);
      }
    } catch {
      // The header already says that the node does not answer.
    }
    await new Promise((resolve) => setTimeout(resolve, retryDelay));
  }
}

/** @param {LogLine[]} lines */
function append(lines) {
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
  for (const { time, machine, stream, text } of lines.slice(-keptLines)) {
    const plain = text.replace(/\x1b\[[0-9;]*m/g, "");
    pane.append(el(stream === "rouse" ? "div.faint" : "div", el("span.faint", `${clock(time)} ${machine.slice(0, 6)} `), plain));
  }
  while (pane.children.length > keptLines) pane.children[0].remove();
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}
