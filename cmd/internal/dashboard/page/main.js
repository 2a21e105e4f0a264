import { getActivity, getOverview, Refusal, token } from "./api.js";
import { byID, el, set, show } from "./dom.js";
import { showLogsOf } from "./logs.js";
import { latencySeries, plot, wakeSeries } from "./plot.js";
import { regions } from "./regions.js";
import { figures, sleepers } from "./summary.js";
import { wakes } from "./wakes.js";

const refreshEvery = 1000;
const picker = /** @type {HTMLSelectElement} */ (byID("app"));
const fragment = () => new URLSearchParams(location.hash.slice(1));
const chosenApp = () => fragment().get("app") ?? "";

/** @type {Activity} */
const noActivity = { wakes: [], latencies: [], first_bucket_ms: 1, interval_ms: 0, silent: [] };
let activity = noActivity;
let askingAround = false;
/** Each change of app or token begins a new round, and answers to an older one are dropped. */
let round = 0;

/** @param {Overview} overview */
function draw(overview) {
  const [app, now] = [chosenApp(), Date.parse(overview.now)];
  const apps = overview.apps.filter(({ name }) => !app || name === app);
  show(picker, ["", ...overview.apps.map(({ name }) => name)].map((name) => set(el("option", name || "All apps"), { value: name })));
  picker.value = app;
  show(byID("figures"), figures(apps, activity, now));
  show(byID("regions"), regions(overview));
  show(byID("wakes"), wakes(activity.wakes));
  show(byID("apps"), sleepers(apps));
  const width = byID("latency").clientWidth;
  show(byID("latency"), plot(latencySeries(activity), { now, width, joinWithin: 1.5 * activity.interval_ms, label: "Request latency", empty: "No requests in the last 15 minutes." }));
  show(byID("wake-times"), plot(wakeSeries(activity), { now, width, joinWithin: 0, label: "Wake time", empty: "No wakes in the last 15 minutes." }));
  showLogsOf(apps[0]?.name ?? "");

  const notice = byID("notice");
  notice.textContent = [
    activity.silent.length && `Wakes and latencies leave out ${activity.silent.join(", ")}, which did not answer.`,
    overview.omitted && `${overview.omitted} more apps and machines are not shown: choose an app.`,
  ].filter(Boolean).join(" ");
  notice.hidden = !notice.textContent;
}

/**
 * @param {"live" | "down" | ""} state
 * @param {string} text
 */
function report(state, text) {
  const pulse = byID("pulse");
  document.body.className = state;
  if (pulse.textContent !== text) pulse.textContent = text;
}

/** @param {boolean} inside */
function admit(inside) {
  byID("door").hidden = inside;
  for (const id of ["board", "app", "leave"]) byID(id).hidden = !inside;
}

/** @param {string} reason */
function signOut(reason) {
  round++;
  token.forget();
  showLogsOf("");
  byID("refusal").textContent = reason;
  report("", "");
  admit(false);
}

/**
 * Activity comes from every node, so a slow one must not hold the rest of the page up.
 * @param {number} own
 */
async function askAround(own) {
  if (askingAround) return;
  askingAround = true;
  const fresh = await getActivity(chosenApp()).catch(() => activity);
  if (own === round) activity = fresh;
  askingAround = false;
}

/** @param {number} own */
async function refresh(own) {
  try {
    const asked = askAround(own);
    const overview = await getOverview(chosenApp());
    await Promise.race([asked, new Promise((resolve) => setTimeout(resolve, refreshEvery / 2))]);
    if (own !== round) return;
    admit(true);
    draw(overview);
    report("live", "Live from " + overview.node);
  } catch (error) {
    if (own !== round) return;
    if (!(error instanceof Refusal)) report("down", "The node does not answer");
    else if (error.status === 401) signOut(error.message);
    else if (chosenApp() && error.status < 500) location.hash = "";
    else report("down", error.message);
  }
}

async function begin() {
  const given = fragment().get("token");
  if (given) {
    token.set(given);
    history.replaceState(null, "", location.pathname); // out of the address bar
  }
  if (!token.get()) return signOut("");
  activity = noActivity;
  for (const own = ++round; own === round; await new Promise((resolve) => setTimeout(resolve, refreshEvery))) {
    if (!document.hidden) await refresh(own);
  }
}

picker.addEventListener("change", () => (location.hash = picker.value && "app=" + encodeURIComponent(picker.value)));
byID("leave").addEventListener("click", () => signOut(""));
byID("door").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (byID("token"));
  token.set(field.value);
  field.value = "";
  begin();
});
addEventListener("hashchange", begin);
begin();
