// What surrounds every page: the menu, the state of the connection, the theme and the keys.

import { signOut, tenant } from "./api.js";
import { fill, h, update } from "./dom.js";
import { number } from "./format.js";
import { openDialog } from "./parts/dialogs.js";
import { icon } from "./parts/icons.js";
import { notice, quiet } from "./parts/widgets.js";

/** In the order of their keys, from 1. */
const SECTIONS = /** @type {const} */ ([
  ["activity", "Activity", "activity"],
  ["findings", "Findings", "finding"],
  ["approvals", "Approvals", "approval"],
  ["sandboxes", "Sandboxes", "sandbox"],
]);
const KEYS = {
  "1 2 3 4": "Go to a section",
  "/": "Filter",
  "j k ↓ ↑": "Move through a list",
  Enter: "Open a row",
  "← →": "Read the chart, when it has the focus",
  Esc: "Close a panel, or leave a filter",
  t: "Switch between light and dark",
  "?": "Show these keys",
};
const THEME = "tollkeep-theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

/** Choosing the system's own theme goes back to following the system. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

function showKeys() {
  const rows = Object.entries(KEYS).map(([keys, effect]) =>
    h("div", {}, h("dt", {}, ...keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, effect)),
  );
  openDialog("modal", "Keys", h("dl", { class: "facts" }, rows));
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog") || !(target instanceof HTMLElement)) return;
  if (target.matches("select, input:not([type=radio], [type=checkbox])")) {
    if (key === "Escape") target.blur();
    return;
  }
  /** @param {string} selector */
  const focus = (selector) => /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();
  const section = SECTIONS[Number(key) - 1];
  if (section) location.hash = `#/${section[0]}`;
  else if (key === "/") focus("input[type=search]");
  else if (key === "j" || key === "k") focus(".handle[tabindex='0']");
  else if (key === "t") switchTheme();
  else if (key === "?") showKeys();
  else return;
  event.preventDefault();
}

export function drawShell() {
  const [page, banner, status] = [h("div"), h("div", { role: "status" }), h("div", { class: "link-state" })];
  const badges = { findings: h("span", { class: "badge warn" }), approvals: h("span", { class: "badge info" }) };
  const links = SECTIONS.map(([name, title, picture]) => {
    const badge = name === "findings" || name === "approvals" ? badges[name] : null;
    return h("a", { href: `#/${name}` }, icon(picture), title, badge);
  });
  /** @param {import("./parts/icons.js").IconName} picture @param {string} title @param {() => unknown} click */
  const tool = (picture, title, click) =>
    h("button", { type: "button", class: "button bare", title, "aria-label": title, click }, icon(picture));
  const tools = [
    tool("theme", "Switch between light and dark", switchTheme),
    tool("keyboard", "Keys", showKeys),
    tool("leave", "Sign out", () => signOut().then(() => location.reload())),
  ];
  const brand = h(
    "div",
    { class: "brand" },
    h("img", { src: "/icon.svg", alt: "", width: "26", height: "26" }),
    "Tollkeep",
  );
  const menu = h("header", { class: "menu" }, brand, h("nav", {}, links), h("div", { class: "tools" }, status, tools));
  fill(document.body, h("div", { class: "app" }, menu, h("main", { class: "stack" }, banner, page)));
  addEventListener("keydown", onKey);
  let title = "";

  return {
    /** @param {string} section @param {HTMLElement} element */
    show(section, element) {
      SECTIONS.forEach(([name, label], at) => {
        links[at]?.setAttribute("aria-current", name === section ? "page" : "false");
        if (name === section) title = `${label} · Tollkeep`;
      });
      if (page.firstChild === element) return;
      fill(page, element);
      scrollTo(0, 0);
      element.querySelector("h1")?.focus();
    },

    /** @param {number} findings Those not yet seen. @param {number} approvals Those that wait. */
    count(findings, approvals) {
      update(badges.findings, findings, () => findings > 0 && number(findings));
      update(badges.approvals, approvals, () => approvals > 0 && number(approvals));
      document.title = approvals ? `(${approvals}) ${title}` : title;
    },

    /** @param {string | null} trouble Why the page is not up to date. */
    report(trouble) {
      document.body.classList.toggle("stale", trouble !== null);
      update(banner, trouble, () => trouble && notice("warn", trouble));
      const state = h("span", { class: trouble ? "warn" : "good" }, trouble ? "Offline" : "Live");
      update(status, trouble, () => [state, quiet(tenant() ?? "Operator")]);
    },
  };
}
