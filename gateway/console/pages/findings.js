// What a security team should hear of.

import { get } from "../api.js";
import { h, navigable, update, updateRows } from "../dom.js";
import { number, relative, words } from "../format.js";
import { showDetail } from "../parts/detail.js";
import { empty, heading, loading, pill, row, table } from "../parts/widgets.js";
import { severity, subject } from "../record.js";

const COLUMNS = { Severity: "outcome", Finding: "wraps", Sandbox: "whose optional", Times: "count", Latest: "ago" };
const MAX_RECORDS = 1000;

/** @returns {View} */
export function findingsPage() {
  /** @type {number | undefined} */
  let cursor;
  const rows = navigable(h("tbody"));
  const [list, foot] = [table(COLUMNS, rows), loading()];
  list.hidden = true;

  async function refresh() {
    /** @type {(after?: number) => Promise<Entries>} */
    const ask = (after) => get("/v1/activity/records", { outcome: "finding", limit: MAX_RECORDS, after });
    if (cursor !== undefined && !(await ask(cursor)).records.length) return;
    const found = await ask();
    cursor = found.cursor;
    updateRows(rows, merge(found.records), drawRow, (entry) => String(entry.number));
    list.hidden = !found.records.length;
    const advice =
      "A misused placeholder, a foreign credential, an echoed secret or a private address would show here.";
    update(foot, { isEmpty: list.hidden, more: found.more }, ({ isEmpty, more }) => [
      isEmpty && empty("finding", "No findings", advice),
      more && h("p", { class: "none" }, "The audit log has older ones."),
    ]);
  }

  const top = heading("Findings", "Signs that a task is doing something it was not meant to");
  return { element: h("div", { class: "stack" }, top, h("section", { class: "card" }, list, foot)), refresh };
}

/** One entry for each finding: its latest record, with the count of all. @param {Entry[]} entries */
function merge(entries) {
  /** @type {Map<string | undefined, Entry>} */
  const merged = new Map();
  for (const entry of entries) {
    const latest = merged.get(entry.record.finding_info?.uid);
    if (latest) latest.record.count = (latest.record.count ?? 1) + (entry.record.count ?? 1);
    else merged.set(entry.record.finding_info?.uid, entry);
  }
  return [...merged.values()];
}

/** @param {Entry} entry */
function drawRow(entry) {
  const { record } = entry;
  const { host } = subject(record);
  const kind = words(record.finding_info?.types[0] ?? "").replace("Dns", "DNS");
  const open = h("button", { type: "button", class: "handle", tabindex: "-1", click: () => showDetail(entry) }, kind);
  return row(
    COLUMNS,
    record.finding_info?.uid ?? "",
    pill(...severity(record)),
    [
      open,
      " ",
      host !== "unknown host" && h("span", { class: "tag" }, host),
      h("div", { class: "quiet" }, record.finding_info?.title),
    ],
    record.unmapped.sandbox,
    number(record.count ?? 1),
    relative(record.time),
  );
}
