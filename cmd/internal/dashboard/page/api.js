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
 * @template T
 * @param {(signal: AbortSignal) => Promise<T>} wait
 */
async function withTimeout(wait) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), answerTimeout);
  try {
    return await wait(timeout.signal);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {string} path */
function getText(path) {
  return withTimeout(async (signal) => {
    const response = await fetch("../v1/" + path, { signal, cache: "no-store", headers: { Authorization: "Bearer " + token.get() } });
    if (response.ok) return response.text();
    /** @type {{error?: string}} */
    const body = await response.json().catch(() => ({}));
    throw new Refusal(response.status, body.error ?? response.statusText);
  });
}

/** @param {string} path */
const get = async (path) => JSON.parse(await getText(path));

/**
 * Makes one request of a kind at a time, among all tabs. These requests wait for other nodes, and would
 * otherwise use up the browser's connections while one is silent. Only secure origins have locks.
 * @template T
 * @param {string} kind
 * @param {() => Promise<T>} request
 * @returns {Promise<T>}
 */
export async function inTurn(kind, request) {
  if (!navigator.locks) return request();
  return withTimeout((signal) => navigator.locks.request("rouse-" + kind, { signal }, request));
}

/** @type {() => Promise<Host[]>} */
export const getHosts = () => get("hosts");

/** @type {(app: string) => Promise<Status>} */
export const getStatus = (app) => get("status?app=" + encodeURIComponent(app));

/** @type {() => Promise<string[]>} */
export const getAppNames = async () => (await get("overview")).apps.map((/** @type {{name: string}} */ app) => app.name);

/** @type {(app: string) => Promise<Activity>} */
export const getActivity = (app) => get("activity?limit=200&app=" + encodeURIComponent(app));

/** @type {(app: string, count: number) => Promise<LogLine[]>} */
export async function getLogs(app, count) {
  const text = await getText(`apps/${encodeURIComponent(app)}/logs?lines=${count}`);
  return text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}
