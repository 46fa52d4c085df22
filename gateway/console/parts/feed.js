// The latest records, as they come.

import { get } from "../api.js";
import { fill, h, navigable, update, updateRows } from "../dom.js";
import { clock, moment, words } from "../format.js";
import { subject, TONES } from "../record.js";
import { showDetail } from "./detail.js";
import { icon } from "./icons.js";
import { card, choice, empty, loading, pill, quiet, refreshNow, row, searchBox, table } from "./widgets.js";

/** OCSF's `status_id`. */
const FAILURE = 2;
const FIRST_ROWS = 50;
/** The API's limits. */
const [MAX_ROWS, MAX_WORDS] = [1000, 16];
/** In milliseconds. The rows hold still for this long after the pointer or the keys have moved over them. */
const AIMING = 1500;
/** @type {[string, string][]} */
const OUTCOMES = [
  ["", "All"],
  ["allowed", "Allowed"],
  ["denied", "Denied"],
  ["failed", "Failed"],
  ["open", "Open"],
  ["change", "Changes"],
];

/** @param {string} [sandboxId] @returns {View} */
export function feed(sandboxId) {
  let query = { sandbox_id: sandboxId, outcome: "", text: "", dns: false, limit: FIRST_ROWS };
  /** What the rows answer. @type {{query: object, cursor: number} | null} */
  let shown = null;
  let [isPaused, aimedAt] = [false, 0];

  const whose = { Sandbox: sandboxId ? "gone" : "whose optional" };
  const columns = { Time: "when", Outcome: "outcome", Request: "what", ...whose, Result: "result" };
  const rows = navigable(h("tbody"));
  const [list, foot] = [table(columns, rows), loading()];
  list.hidden = true;
  for (const move of ["pointermove", "keydown"]) {
    rows.addEventListener(move, () => {
      aimedAt = Date.now();
    });
  }

  /** @param {Partial<typeof query>} change */
  function ask(change) {
    query = { ...query, ...change };
    refreshNow();
  }

  const pause = h("button", { type: "button", class: "button" }, icon("pause"), "Pause");
  pause.addEventListener("click", () => {
    isPaused = !isPaused;
    fill(pause, isPaused ? [icon("play"), "Go live"] : [icon("pause"), "Pause"]).classList.toggle("primary", isPaused);
    refreshNow();
  });
  const dns = h("input", { type: "checkbox", change: () => ask({ dns: dns.checked }) });
  const search = searchBox("Filter by host, path, sandbox, rule or secret", (text) =>
    ask({ text: text.trim().split(/\s+/, MAX_WORDS).join(" ") }),
  );
  const filters = [search, choice("Outcome", OUTCOMES, (outcome) => ask({ outcome })), h("label", {}, dns, "DNS")];

  async function refresh() {
    const asked = query;
    if (shown?.query === asked) {
      if (isPaused || Date.now() - aimedAt < AIMING || document.querySelector("dialog")) return;
      /** @type {Entries} */
      const news = await get("/v1/activity/records", { after: shown.cursor, limit: 1 });
      if (news.cursor === shown.cursor) return;
    }
    /** @type {Entries} */
    const { cursor, records, more } = await get("/v1/activity/records", asked);
    shown = { query: asked, cursor };
    const draw = (/** @type {Entry} */ entry) => row(columns, String(entry.number), ...cells(entry));
    updateRows(rows, records, draw, (entry) => String(entry.number));
    list.hidden = !records.length;
    const state = { isEmpty: !records.length, isFiltered: Boolean(asked.text || asked.outcome), more };
    update(foot, { ...state, isFull: asked.limit >= MAX_ROWS }, drawFoot);
  }

  /** @param {{isEmpty: boolean, isFiltered: boolean, more: boolean, isFull: boolean}} state */
  function drawFoot({ isEmpty, isFiltered, more, isFull }) {
    if (isEmpty && isFiltered) return empty("search", "Nothing matches", "Try fewer words, or another outcome.");
    if (isEmpty) return empty("activity", "No requests yet", "Each one appears here a moment after it is decided.");
    if (!more) return null;
    if (isFull) return h("p", { class: "none" }, "Narrow the filter, or use tollkeep audit search for older records.");
    const click = () => ask({ limit: Math.min(query.limit * 4, MAX_ROWS) });
    return h("footer", {}, h("button", { type: "button", class: "button", click }, "Show older"));
  }

  return { element: card("Live feed", pause, h("div", { class: "filters" }, filters), list, foot), refresh };
}

/** @param {Entry} entry @returns {Child[]} */
function cells(entry) {
  const { outcome, record } = entry;
  const { verb, host, rest } = subject(record);
  const [action, ...others] = record.unmapped.actions ?? [];
  const call = action && h("span", { class: "tag" }, action.name, others.length > 0 && ` +${others.length}`);
  const what = record.finding_info
    ? h("span", { class: "prose" }, record.finding_info.title)
    : outcome === "change"
      ? h("span", { class: "prose" }, host, quiet(rest))
      : [h("b", {}, verb), " ", host, quiet(rest), " ", call];
  return [
    h("span", { title: moment(record.time) }, clock(record.time)),
    record.unmapped.observed ? pill("warn", "Observed") : pill(TONES[outcome], words(outcome)),
    h("button", { type: "button", class: "handle", tabindex: "-1", click: () => showDetail(entry) }, what),
    record.unmapped.sandbox_id && record.unmapped.sandbox,
    result(entry),
  ];
}

/** @param {Entry} entry */
function result({ outcome, record }) {
  if (outcome === "change")
    return record.status_id === FAILURE ? h("code", { class: "warn" }, "failed") : quiet(`by ${record.unmapped.by}`);
  if (outcome === "finding") return null;
  if (record.status_code) return h("code", { class: TONES[outcome] }, record.status_code);
  const secrets = record.unmapped.secrets?.join(", ");
  const key = secrets && h("span", { class: "quiet", title: `With the secret ${secrets}` }, icon("key"), secrets);
  return [h("code", {}, record.http_response?.code.toString()), key];
}
