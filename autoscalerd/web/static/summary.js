// The top of the page: who this is, what is wrong, the headline figures and the charts.

import { el } from "./dom.js";
import { count, duration, plural, price, quantity, sentence, unitOf, words } from "./format.js";

export const ON_THE_WAY = ["requested", "restarting", "booting", "setting_up", "joining"];
const MODES = {
  active: ["good", "Active"],
  starting: ["warn", "Starting"],
  standby: ["plain", "Standby"],
  held_back: ["bad", "Held back"],
  dry_run: ["busy", "Dry run: changes nothing"],
  read_only: ["busy", "Read-only"],
};

export function identity({ status }) {
  const { mode, ready } = status.health;
  const [tone, name] = MODES[mode];
  const isUnready = !ready && ["good", "busy"].includes(tone);
  return [
    el("h1", status.cluster_name),
    isUnready ? el("span.pill.bad", "Not ready") : el(`span.pill.${tone}`, name),
    el("span.quiet", `${status.provider} · ${status.gcs_address}`),
  ];
}

export function problems({ status }) {
  const tone = status.health.ready ? "warn" : "bad";
  return status.health.problems.map(({ code, detail }) => {
    const title = sentence(words(code)).replace("Gcs", "GCS");
    return el(`p.banner.${tone}`, el("b", `${title}: `), detail);
  });
}

function tile(title, figure, ...notes) {
  const note = notes.filter(Boolean).flatMap((part, i) => (i ? [" · ", part] : [part]));
  return el("div", el("dt", title), el("dd.figure", figure), el("dd.quiet", note));
}

export function tiles({ status, stages, idle, waiting, unused_price_per_hour: unused }) {
  const coming = ON_THE_WAY.reduce((sum, stage) => sum + (stages[stage] ?? 0), 0);
  const { price_per_hour: paid, planned_price_per_hour: planned } = status;
  const isPriced = paid !== null;
  return [
    tile(
      "Workers",
      count((stages.running ?? 0) + (stages.unmanaged ?? 0)),
      coming && `${count(coming)} on the way`,
      stages.unmanaged && `${count(stages.unmanaged)} unmanaged`,
      status.max_workers && `limit ${count(status.max_workers)}`,
    ),
    tile(
      "Waiting bundles",
      count(waiting.bundles),
      waiting.blocked && el("span.toned.bad", `${plural(waiting.blocked, "request")} blocked`),
      waiting.entries ? `longest ${duration(waiting.longest_s)}` : "nothing is waiting",
    ),
    tile(
      "Price per hour",
      price(paid),
      !isPriced && "prices are not set",
      price(planned) !== price(paid) && `${price(planned)} planned`,
      status.max_price_per_hour !== null && `budget ${price(status.max_price_per_hour)}`,
    ),
    tile(
      "Unused per hour",
      price(isPriced ? unused : null),
      paid && `${Math.round((100 * unused) / paid)}% of the price`,
      plural(idle, "idle worker"),
    ),
  ];
}

export function drawLoad(chart, view, resource) {
  const unit = unitOf(resource);
  const of = (field) => (sample) => sample[field] / unit;
  const series = [
    { name: "Used", ink: "blue", area: true, value: of("used") },
    { name: "Waiting", ink: "orange", area: true, value: of("waiting"), base: of("used") },
    { name: "On the way", ink: "quiet", dashed: true, value: of("on_the_way"), base: of("capacity") },
    { name: "Capacity", ink: "text", value: of("capacity") },
  ];
  chart.update(view.samples, series, (value) => quantity(resource, value * unit));
}

export function drawPrice(chart, { samples, status }) {
  if (samples.every((sample) => sample.price == null)) {
    chart.explainAbsence("This needs a price_per_hour for every worker type.");
    return;
  }
  const series = [
    { name: "Unused", ink: "orange", area: true, value: (sample) => sample.unused },
    { name: "Price", ink: "blue", value: (sample) => sample.price },
  ];
  // A budget far above the price would flatten the rest.
  const budget = status.max_price_per_hour;
  if (budget !== null && samples.some((sample) => sample.price * 3 >= budget)) {
    series.push({ name: "Budget", ink: "red", dashed: true, value: () => budget });
  }
  chart.update(samples, series, price);
}
