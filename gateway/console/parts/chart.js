// Allowed and denied requests over time.

import { fill, h, update } from "../dom.js";
import { clock, number } from "../format.js";
import { card, choice, quiet } from "./widgets.js";

/** @type {[string, string][]} */
const SPANS = [
  ["5m", "5 min"],
  ["1h", "1 h"],
  ["24h", "24 h"],
];
const TICKS = 5;

/** @param {(span: string) => void} choose */
export function chart(choose) {
  /** @type {Bar[]} */
  let bars = [];
  /** The bar that is being read, if any. @type {number | null} */
  let place = null;
  const [columns, scale, axis] = [
    h("div", { class: "bars" }),
    h("div", { class: "scale" }),
    h("div", { class: "axis" }),
  ];
  const legend = h("div", { class: "legend" });
  const plot = h("div", { class: "plot", tabindex: "0", role: "slider", "aria-label": "Time on the chart" }, columns);

  /** Shows one bar's counts, or else the sums. @param {number | null} at */
  function read(at) {
    place = at === null ? null : Math.max(0, Math.min(at, bars.length - 1));
    const bar = place === null ? undefined : bars[place];
    /** @param {"allowed" | "denied"} kind */
    const sum = (kind) => number((bar ? [bar] : bars).reduce((total, each) => total + each[kind], 0));
    const [allowed, denied, when] = [sum("allowed"), sum("denied"), bar ? `at ${clock(bar.time)}` : ""];
    update(legend, [allowed, denied, when], () => [
      h("span", { class: "good" }, h("b", {}, allowed), " allowed"),
      h("span", { class: "bad" }, h("b", {}, denied), " denied"),
      when && quiet(when),
    ]);
    for (const [index, column] of [...columns.children].entries()) column.classList.toggle("read", index === place);
    plot.ariaValueNow = String(place ?? 0);
    plot.ariaValueText = `${allowed} allowed and ${denied} denied ${when}`;
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    read(Math.floor(((clientX - left) / width) * bars.length));
  });
  for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => read(null));
  plot.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft") read((place ?? bars.length) - 1);
    if (key === "ArrowRight") read((place ?? bars.length) + 1);
  });

  /** @param {Bar[]} latest */
  function show(latest) {
    bars = latest;
    update(columns, bars, () => {
      const most = Math.max(...bars.map(({ allowed, denied }) => allowed + denied));
      const top = ceiling(most);
      fill(scale, ...[top, top / 2, 0].map((value) => h("span", {}, number(value))));
      fill(axis, ...ticks(bars).map((text) => h("span", {}, text)));
      plot.classList.toggle("idle", most === 0);
      return bars.map((bar) => h("div", {}, piece(bar.allowed / top, "good"), piece(bar.denied / top, "bad")));
    });
    read(place);
  }

  const controls = [legend, choice("How far back", SPANS, choose)];
  return { element: card("Requests", controls, h("div", { class: "chart" }, scale, plot, axis)), show };
}

/** @param {number} share @param {Tone} tone */
function piece(share, tone) {
  if (!share) return null;
  const element = h("span", { class: tone });
  element.style.height = `${share * 100}%`;
  return element;
}

/** A round number that is no lower, and whose half is whole. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([2, 4, 6, 8].find((step) => step * unit >= value) ?? 10) * unit;
}

/** Times from the first bar's start to the last one's end. @param {Bar[]} bars */
function ticks([first, second, ...rest]) {
  if (!first || !second) return [];
  const step = second.time - first.time;
  const options = /** @type {const} */ ({ timeStyle: step < 60000 ? "medium" : "short", hourCycle: "h23" });
  const time = (/** @type {number} */ at) => new Date(first.time + (at / (TICKS - 1)) * (rest.length + 2) * step);
  return Array.from({ length: TICKS }, (_, at) => time(at).toLocaleTimeString(undefined, options));
}
