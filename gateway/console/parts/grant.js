// A sandbox's rules, and how much of their limits is used.

import { h } from "../dom.js";
import { bytes, counted, number } from "../format.js";
import { block, code, empty, meter, pill, quiet, row, secret, table } from "./widgets.js";

const COLUMNS = { Effect: "outcome", Rule: "whose", Matches: "wraps", Terms: "terms" };
/** More would make the page slow, and nobody would read them here. */
const MAX_RULES = 500;
const NEARLY_SPENT = 0.8;

/** @param {Rules} rules @param {string | undefined} text As it was sent. */
export function drawGrant({ grant: { allow, deny }, bounds }, text) {
  const rules = [...deny, ...allow];
  if (!rules.length) return empty("sandbox", "No rules", "Every request of this sandbox is denied.");
  const rows = rules.slice(0, MAX_RULES).map((rule, at) => {
    const effect = at < deny.length ? pill("bad", "Deny") : pill("good", "Allow");
    return row(COLUMNS, rule.id, effect, h("span", { title: rule.id }, rule.id), matches(rule), terms(rule));
  });
  return [
    h("div", { class: "scroller", tabindex: "0" }, table(COLUMNS, h("tbody", {}, rows))),
    rules.length > MAX_RULES && h("p", { class: "none" }, `${counted(rules.length - MAX_RULES, "more rule")}.`),
    bounds.length > 0 && h("p", { class: "none" }, `Each request must also pass ${bounds.join(" and ")}.`),
    text && h("details", {}, h("summary", {}, "The grant as it was written"), block(text)),
  ];
}

/** @param {Rule} rule */
function matches(rule) {
  const verb = rule.tunnel?.toUpperCase() ?? rule.methods?.join(" ") ?? "ANY";
  const ports = rule.port?.filter((port) => rule.tunnel || port !== 443).length ? `:${rule.port?.join(",")}` : "";
  const hosts = (rule.host ?? ["*"]).map((host) => host + ports).join(", ");
  const paths = rule.path?.join(", ") ?? "";
  const gap = (rule.host?.length ?? 0) > 1 || (rule.path?.length ?? 0) > 1 ? " " : "";
  const conditions = [
    ...(rule.calls ?? []),
    ...Object.entries(rule.query ?? {}).map(([key, condition]) => `query ${key} is ${condition}`),
    ...Object.entries(rule.headers ?? {}).map(([name, condition]) => `header ${name} is ${condition}`),
    rule.body && `in the body ${rule.body}`,
    rule.scheme?.includes("http") && `over ${rule.scheme.join(" or ")}`,
  ];
  const lines = conditions.map((text) => text && h("div", { class: "quiet" }, text));
  return [code(h("b", {}, verb), " ", hosts, gap, quiet(paths)), lines];
}

/** @param {Rule} rule */
function terms(rule) {
  const provisos = Object.values(rule.conditions ?? {}).flatMap((each) => [
    each.approval && "needs approval",
    each.rate,
    each.total !== undefined && `${number(each.total)} in all`,
    each.bytes !== undefined && `${bytes(each.bytes)} in all`,
    each.after && `after ${each.after.join(" or ")}${each.within ? `, within ${each.within}` : ""}`,
    each.until && `until ${each.until.join(" or ")}`,
  ]);
  const extras = [
    rule.websocket && "WebSocket",
    rule.foreign_credentials && "foreign credentials",
    rule.ranges && "ranges",
    rule.capture && `captures ${rule.capture}`,
  ];
  return [rule.secret?.map(secret), [...provisos, ...extras].map((text) => text && h("span", { class: "tag" }, text))];
}

/** @param {Usage[]} all */
export function drawBudgets(all) {
  const usage = all.filter((it) =>
    [it.total, it.rate, it.bytes, it.waits_for, it.ended_by].some((term) => term !== null),
  );
  if (!usage.length) return h("p", { class: "none" }, "No rule has a limit.");
  const items = usage.map(({ rule, used, total, rate, sent, bytes: most, waits_for, ended_by }) => {
    const uses = total === null ? counted(used, "use") : `${number(used)} of ${number(total)}`;
    const notes = [
      rate && `at most ${rate}`,
      most !== null && `${bytes(sent)} of ${bytes(most)} sent`,
      waits_for && `waits for ${waits_for}`,
      ended_by && `ended by ${ended_by}`,
    ].filter(Boolean);
    const bars = [total !== null && spent(used, total), most !== null && spent(sent, most)];
    return h(
      "li",
      {},
      code(rule),
      h("span", { class: "sums" }, uses),
      bars,
      notes.length > 0 && quiet(notes.join(", ")),
    );
  });
  return h("ul", { class: "shares" }, items);
}

/** @param {number} used @param {number} most */
function spent(used, most) {
  const share = most ? used / most : 1;
  return meter(share, share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "info");
}
