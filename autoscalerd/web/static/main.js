// Asks the daemon for the view, draws it, and says when it is stale.

import { Chart } from "./chart.js";
import { el, show } from "./dom.js";
import { clock, moment } from "./format.js";
import * as summary from "./summary.js";
import * as tables from "./tables.js";

const POLL_MS = 2000;
const POLL_MS_PER_NODE = 0.6; // the daemon's work for a view grows with the cluster
const TIMEOUT_MS = 8000;
const TYPING_MS = 200;

const part = (id) => document.getElementById(id);
const loadChart = new Chart(part("load-chart"));
const priceChart = new Chart(part("price-chart"));
let view = null;
let page = 0;
let timer = null;
let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  const [span, resource, search] = ["span", "resource", "search"].map((id) => part(id).value);
  const fresh = await fetchView({ span, resource, search, page });
  if (request !== latestRequest) return;
  view = fresh ?? view;
  refreshIn(Math.max(POLL_MS, (view?.nodes.total ?? 0) * POLL_MS_PER_NODE));
  showStaleness(fresh ? staleness(fresh) : silence());
  if (fresh) draw(resource);
}

async function fetchView(choices) {
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const reply = await fetch(`page/view?${new URLSearchParams(choices)}`, { signal });
    return reply.ok ? await reply.json() : null;
  } catch {
    return null;
  }
}

function refreshIn(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), milliseconds);
}

function silence() {
  if (!view) return "The daemon does not answer.";
  const then = moment(view.status.time, Date.now() / 1000);
  return `The daemon does not answer. This is how things stood at ${then}.`;
}

function staleness({ is_current: isCurrent, status: { health, time } }) {
  if (isCurrent) return "";
  if (!health.live) return "The daemon's loop has stalled.";
  if (health.last_view_at === null) return "The daemon has not read the cluster yet.";
  return `The daemon last read the cluster at ${moment(health.last_view_at, time)}.`;
}

function showStaleness(text) {
  document.body.classList.toggle("is-stale", Boolean(text));
  show(part("stale"), text && el("p.banner.bad", el("b", "Stale. "), text));
}

function draw(resource) {
  const { status, nodes } = view;
  page = nodes.page;
  document.title = `${status.cluster_name} · autoscalerd`;
  show(part("updated"), `Updated ${clock(status.time)}`);
  const ray = status.ray_version && ` · Ray ${status.ray_version}`;
  show(part("versions"), `autoscalerd ${status.version}${ray}`);
  for (const id of ["identity", "problems", "tiles"]) show(part(id), summary[id](view));
  for (const id of ["waiting", "types", "unused", "events", "nodes", "shown"]) {
    show(part(id), tables[id](view));
  }
  offerResources(view.resources);
  summary.drawLoad(loadChart, view, resource);
  summary.drawPrice(priceChart, view);
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  part("previous").ariaDisabled = nodes.start === 0;
  part("next").ariaDisabled = nodes.start + nodes.rows.length >= nodes.found;
}

function offerResources(names) {
  const select = part("resource");
  const chosen = select.value;
  show(select, [...new Set([...names, chosen])].map((name) => new Option(name, name)));
  if (select.value !== chosen) select.value = chosen;
}

function turnTo(wanted, afterMilliseconds = 0) {
  page = Math.max(0, wanted);
  latestRequest++; // a reply on its way is for the page before
  refreshIn(afterMilliseconds);
}

part("span").addEventListener("change", refresh);
part("resource").addEventListener("change", refresh);
part("search").addEventListener("input", () => turnTo(0, TYPING_MS));
part("previous").addEventListener("click", () => turnTo(page - 1));
part("next").addEventListener("click", () => turnTo(page + 1));
document.addEventListener("visibilitychange", () => refreshIn(0));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === part("search")) return;
  event.preventDefault();
  part("search").focus();
});
refresh();
