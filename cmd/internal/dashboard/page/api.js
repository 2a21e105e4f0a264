// The token stays in this tab, and goes only to the API that served the page.

const key = "rouse-token";
const answerTimeout = 15_000;

export const token = {
  get: () => sessionStorage.getItem(key),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(key, value.replace(/[^!-~]/g, "")),
  forget: () => sessionStorage.removeItem(key),
};

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function open(path, signal) {
  const response = await fetch("../v1/" + path, { signal, cache: "no-store", headers: { Authorization: "Bearer " + token.get() } });
  if (response.ok) return response;
  /** @type {{error?: string}} */
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? response.statusText);
}

/** @param {string} path */
async function get(path) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), answerTimeout);
  try {
    return await (await open(path, timeout.signal)).json();
  } finally {
    clearTimeout(timer);
  }
}

/** @type {(app: string) => Promise<Overview>} */
export const getOverview = (app) => get("overview?app=" + encodeURIComponent(app));

/** @type {(app: string) => Promise<Activity>} */
export const getActivity = (app) => get("activity?limit=200&app=" + encodeURIComponent(app));

/**
 * Yields batches of lines, beginning with an empty one once the stream is open.
 * @param {string} app
 * @param {number} earlier
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<LogLine[]>}
 */
export async function* followLogs(app, earlier, signal) {
  const { body } = await open(`apps/${encodeURIComponent(app)}/logs?follow=true&lines=${earlier}`, signal);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  for (let rest = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}
