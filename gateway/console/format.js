// Numbers and times, as people read them.

import { h } from "./dom.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

/** @param {number} value */
export const number = (value) => value.toLocaleString();

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} time */
export const clock = (time) => CLOCK.format(time);

/** @param {number | string} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** `timed_out` becomes `Timed out`. @param {string} code */
export const words = (code) => code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), 4);
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${Math.round(milliseconds)} ms`;
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 21600 && seconds % 3600 >= 60)
    return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

/** Such as `4 min ago` or `in 30 s`. `tick` keeps it true. @param {number | string} time */
export function relative(time) {
  const datetime = new Date(time).toISOString();
  return h("time", { datetime, title: moment(time), class: "relative" }, distance(datetime));
}

export function tick() {
  for (const element of document.querySelectorAll("time.relative")) {
    const text = distance(element.getAttribute("datetime") ?? "");
    if (element.textContent !== text) element.textContent = text;
  }
}

/** @param {string} datetime */
function distance(datetime) {
  const ahead = Date.parse(datetime) - Date.now();
  if (ahead >= 1000) return `in ${duration(ahead)}`;
  return ahead > -5000 ? "just now" : `${duration(-ahead)} ago`;
}
