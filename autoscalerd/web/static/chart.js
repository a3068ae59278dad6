// A step chart over time, whose legend reads out the sample under the pointer or the arrow keys.

import { el, show, svg } from "./dom.js";
import { clock, count, moment, shortDay } from "./format.js";

const HEIGHT = 180;
const MARGIN = { left: 48, right: 6, top: 8, bottom: 22 };
const DAY_S = 86400;
const TIME_STEPS_S = [
  ...[15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200],
  ...[1, 2, 4, 7, 14].map((days) => days * DAY_S),
];
const SHORTEST_SPAN_S = 60;

export class Chart {
  #box;
  #data = null;
  #chosenTime = null; // null follows the latest sample

  constructor(box) {
    this.#box = box;
    box.addEventListener("pointermove", (event) => this.#point(event));
    box.addEventListener("pointerdown", (event) => this.#point(event));
    // A finger leaves as soon as it lifts, and its choice should stay.
    box.addEventListener("pointerleave", (event) => event.pointerType === "touch" || this.#choose(null));
    box.addEventListener("blur", () => this.#choose(null));
    box.addEventListener("keydown", (event) => this.#step(event));
    new ResizeObserver(() => this.#draw()).observe(box);
  }

  /**
   * A series is {name, ink, value(sample), base(sample)?, area?, dashed?}: it is drawn `value`
   * above `base`, and broken where the value is not a number.
   */
  update(samples, series, format) {
    this.#data = { samples, series, format };
    this.#draw();
  }

  explainAbsence(text) {
    this.#data = null;
    show(this.#box, el("p.quiet", text));
  }

  #choose(time) {
    this.#chosenTime = time;
    this.#draw();
  }

  #chosenIndex() {
    const time = this.#chosenTime ?? Infinity;
    return Math.max(0, this.#data.samples.findLastIndex((sample) => sample.time <= time));
  }

  #point(event) {
    if (!this.#data) return;
    const { start, end, right } = this.#frame();
    const x = event.clientX - this.#box.getBoundingClientRect().left;
    this.#choose(start + ((x - MARGIN.left) / (right - MARGIN.left)) * (end - start));
  }

  #step(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!move || !this.#data) return;
    event.preventDefault();
    const index = this.#chosenIndex() + move * (event.shiftKey ? 10 : 1);
    this.#choose(this.#data.samples.slice(0, -1)[Math.max(0, index)]?.time ?? null);
  }

  #frame() {
    const { samples } = this.#data;
    const end = samples.at(-1).time;
    const start = Math.min(samples[0].time, end - SHORTEST_SPAN_S);
    return { start, end, right: this.#box.clientWidth - MARGIN.right };
  }

  #draw() {
    if (!this.#data) return;
    const { samples, series, format } = this.#data;
    const { start, end, right } = this.#frame();
    const tops = series.flatMap((one) => samples.map((sample) => top(one, sample) || 0));
    const ticks = valueTicks(Math.max(...tops) || 1);
    const bottom = HEIGHT - MARGIN.bottom;
    const x = (time) => MARGIN.left + ((time - start) / (end - start)) * (right - MARGIN.left);
    const y = (value) => bottom - (value / ticks.at(-1)) * (bottom - MARGIN.top);
    const chosen = samples[this.#chosenIndex()];
    const following = this.#chosenTime === null;
    const cursor = { x1: x(chosen.time), x2: x(chosen.time), y1: MARGIN.top, y2: bottom };
    const plot = svg(
      "svg",
      { "aria-hidden": true },
      ticks.map((value) => valueTick(value, y(value), right)),
      timeLabels(start, end, right, x),
      series.map((one) => runs(one, samples).map((run) => shape(one, run, x, y))),
      !following && svg("line", { class: "cursor", ...cursor }),
    );
    const legend = el(
      "div.legend",
      series.map((one) => legendEntry(one, one.value(chosen), format)),
      !following && el("span.quiet", `at ${moment(chosen.time, end)}`),
    );
    legend.ariaLive = following ? "off" : "polite";
    show(this.#box, plot, legend);
  }
}

const base = (series, sample) => series.base?.(sample) ?? 0;
const top = (series, sample) => base(series, sample) + (series.value(sample) ?? NaN);

function valueTicks(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(highest / 4));
  const step = [1, 2, 5, 10].map((n) => n * magnitude).find((n) => n * 5 >= highest);
  return Array.from({ length: Math.ceil(highest / step) + 1 }, (_, i) => i * step);
}

function valueTick(value, y, right) {
  const label = value >= 10000 ? `${count(value / 1000)}k` : String(+value.toPrecision(6));
  return [
    svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y, y2: y }),
    svg("text", { x: MARGIN.left - 8, y: y + 4, "text-anchor": "end" }, label),
  ];
}

function timeLabels(start, end, right, x) {
  const step = TIME_STEPS_S.find((s) => x(start + s) - x(start) >= 80) ?? TIME_STEPS_S.at(-1);
  const labels = [];
  const offset = new Date(end * 1000).getTimezoneOffset() * 60; // so that labels fall on local hours
  for (let time = Math.ceil((start - offset) / step) * step + offset; time <= end; time += step) {
    if (x(time) > right - 22) break;
    const hour = step < 60 ? clock(time) : clock(time).slice(0, 5);
    const text = step < DAY_S ? hour : shortDay(time + DAY_S / 2);
    labels.push(svg("text", { x: x(time), y: HEIGHT - 5, "text-anchor": "middle" }, text));
  }
  return labels;
}

/** The stretches of samples in which the series has a value. */
function runs(series, samples) {
  const found = [[]];
  for (const sample of samples) {
    if (Number.isFinite(top(series, sample))) found.at(-1).push(sample);
    else found.push([]);
  }
  return found.filter((run) => run.length);
}

function shape(series, run, x, y) {
  const steps = (height) =>
    run.flatMap((sample, i) => {
      const level = y(height(series, sample)).toFixed(1);
      return [sample, run[i + 1] ?? sample].map(({ time }) => `${x(time).toFixed(1)},${level}`);
    });
  const points = series.area ? [...steps(top), ...steps(base).reverse()] : steps(top);
  return svg(series.area ? "polygon" : "polyline", {
    class: classes(series),
    points: points.join(" "),
  });
}

function classes(series) {
  return `${series.area ? "area" : "line"} ink-${series.ink} ${series.dashed ? "dashed" : ""}`;
}

function legendEntry(series, value, format) {
  const swatch = series.area
    ? svg("rect", { class: classes(series), width: 14, height: 10, rx: 2 })
    : svg("line", { class: classes(series), x1: 0, x2: 14, y1: 5, y2: 5 });
  return el(
    "span",
    svg("svg", { "aria-hidden": true }, swatch),
    el("span.quiet", `${series.name} `),
    el("b", Number.isFinite(value) ? format(value) : "–"),
  );
}
