// The small pieces that every page uses.

import { h } from "../dom.js";
import { words } from "../format.js";
import { icon } from "./icons.js";

/** @type {Record<string, Tone>} */
const STATES = { active: "good", approved: "good", denied: "bad", detached: "bad", paused: "warn", pending: "info" };

/** @param {Tone} tone @param {string} text */
export const pill = (tone, text) => h("span", { class: `pill ${tone}` }, text);

/** Of a sandbox or an approval. @param {string} state */
export const statePill = (state) => pill(STATES[state] ?? "plain", words(state));

/** @param {string} name */
export const secret = (name) => h("span", { class: "tag", title: `The secret ${name}` }, icon("key"), name);

/** @param {Child[]} text */
export const code = (...text) => h("code", {}, text);

/** @param {Child[]} text */
export const quiet = (...text) => h("span", { class: "quiet" }, text);

/** Text that may be long. It takes the focus, so that keys can scroll it. @param {string} text */
export const block = (text) => h("pre", { tabindex: "0" }, text);

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) => h("div", { class: `notice ${tone}` }, text);

/** @param {string} id */
export const sandboxUrl = (id) => `#/sandboxes/${encodeURIComponent(id)}`;

/** @param {string} title @param {Child} about @param {Child[]} controls */
export function heading(title, about, ...controls) {
  const text = h("div", {}, h("h1", { tabindex: "-1" }, title), h("p", { class: "quiet" }, about));
  return h("header", { class: "heading" }, text, h("div", { class: "controls" }, controls));
}

/** @param {string} title @param {Child} aside @param {Child[]} body */
export function card(title, aside, ...body) {
  return h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);
}

/** @param {string} title @param {Child[]} body */
export const part = (title, ...body) => h("section", { class: "part" }, h("h3", {}, title), body);

/** @param {import("./icons.js").IconName} picture @param {string} title @param {Child[]} advice */
export function empty(picture, title, ...advice) {
  return h("div", { class: "empty" }, icon(picture), h("strong", {}, title), h("p", {}, advice));
}

/** Stands in until the first answer. */
export const loading = () => h("div", {}, h("p", { class: "loading" }));

/** Names and values. Those with no value are left out. @param {Record<string, Child>} rows */
export function facts(rows) {
  const known = Object.entries(rows).filter(([, value]) => value && !(Array.isArray(value) && !value.length));
  const row = (/** @type {[string, Child]} */ [name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "facts" }, known.map(row));
}

/** @param {Record<string, string>} columns Each title, and its class. @param {HTMLElement} body */
export function table(columns, body) {
  const titles = Object.entries(columns).map(([title, kind]) => h("th", { scope: "col", class: kind }, title));
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), body);
}

/** @param {Record<string, string>} columns @param {string} key @param {Child[]} cells */
export function row(columns, key, ...cells) {
  const drawn = Object.values(columns).map((kind, at) => h("td", { class: kind }, cells[at]));
  return h("tr", { "data-key": key }, drawn);
}

/**
 * One of a few. The first is chosen to begin with.
 * @param {string} label @param {[string, string][]} options Values and their labels.
 * @param {(value: string) => void} choose
 */
export function choice(label, options, choose) {
  const name = crypto.randomUUID();
  const buttons = options.map(([value, text], at) =>
    h("label", {}, h("input", { type: "radio", name, checked: at === 0, change: () => choose(value) }), text),
  );
  return h("div", { class: "choice", role: "radiogroup", "aria-label": label }, buttons);
}

/** @param {string} label @param {(text: string) => void} search */
export function searchBox(label, search) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: "300" });
  input.spellcheck = false;
  input.addEventListener("input", () => search(input.value));
  return h("div", { class: "search" }, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** A bar that is filled to `share`, from 0 to 1. @param {number} share @param {Tone} tone */
export function meter(share, tone) {
  const level = h("span", { class: tone });
  level.style.width = `${Math.min(share, 1) * 100}%`;
  return h("div", { class: "meter" }, level);
}

/** @param {string} text */
export function copyButton(text) {
  const button = h("button", { type: "button", class: "button small" }, "Copy");
  button.addEventListener("click", async () => {
    const copying = navigator.clipboard.writeText(text);
    button.textContent = await copying.then(() => "Copied").catch(() => "Cannot copy");
  });
  return button;
}

/** Asks for the page to be brought up to date now. */
export const refreshNow = () => dispatchEvent(new Event("stale"));
