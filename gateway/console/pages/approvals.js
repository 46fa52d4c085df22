// What waits for a person. The item that is shown changes only when that person picks another, so that no click can
// land on something that has not been read.

import { get, ifMissing } from "../api.js";
import { h, navigable, update, updateRows } from "../dom.js";
import { number, relative } from "../format.js";
import { drawApproval, KINDS } from "../parts/approval.js";
import { card, code, empty, heading, loading, quiet, statePill } from "../parts/widgets.js";

const MAX_SETTLED = 20;

/** @param {string} id */
const url = (id) => `#/approvals/${encodeURIComponent(id)}`;

/** @returns {View & {select(id: string | undefined): void}} */
export function approvalsPage() {
  /** @type {string | undefined} */
  let chosen;
  const [waiting, settled] = [navigable(h("ul", { class: "queue" })), navigable(h("ul", { class: "queue" }))];
  const [foot, detail] = [loading(), h("section", { class: "card", "aria-label": "The chosen item" }, loading())];
  const past = card("Decided lately", null, settled);
  past.hidden = true;

  async function refresh() {
    /** @type {Approvals} */
    const { approvals, unlisted } = await get("/v1/approvals", { state: "all" });
    const pending = approvals.filter(({ state }) => state === "pending");
    const others = approvals.filter(({ state }) => state !== "pending").slice(-MAX_SETTLED);
    chosen ??= pending[0]?.id;
    const id = chosen;
    updateRows(waiting, pending, drawItem);
    updateRows(settled, others.reverse(), drawItem);
    for (const item of [...waiting.children, ...settled.children]) {
      item.ariaCurrent = item.getAttribute("data-key") === id ? "true" : null;
    }
    past.hidden = !others.length;
    update(foot, [pending.length > 0, unlisted], () => [
      !pending.length && h("p", { class: "none" }, "Nothing is waiting."),
      unlisted > 0 && h("p", { class: "none" }, `${number(unlisted)} more are not listed.`),
    ]);

    /** @type {Approval | null} */
    const approval = id ? await get(`/v1/approvals/${encodeURIComponent(id)}`).catch(ifMissing) : null;
    if (id !== chosen) return;
    const hadFocus = detail.contains(document.activeElement);
    update(detail, [id, approval], () => (approval ? drawApproval(approval) : drawNothing(id)));
    if (hadFocus && !detail.contains(document.activeElement)) waiting.querySelector("a")?.focus();
  }

  const lists = h("div", { class: "stack" }, card("Waiting", null, waiting, foot), past);
  const top = heading("Approvals", "Requests that are held for a person, and rules that sandboxes propose");
  return {
    element: h("div", { class: "stack" }, top, h("div", { class: "columns inbox" }, lists, detail)),
    refresh,
    select(id) {
      if (id !== chosen) update(detail, null, loading);
      chosen = id;
    },
  };
}

/** @param {Approval} approval */
function drawItem({ id, kind, state, summary, sandbox, expires }) {
  return h(
    "li",
    { "data-key": id },
    h("div", {}, quiet(KINDS[kind]), state === "pending" ? quiet("times out ", relative(expires)) : statePill(state)),
    h("a", { href: url(id), class: "handle", tabindex: "-1" }, summary),
    quiet(sandbox.name),
  );
}

/** @param {string | undefined} id */
function drawNothing(id) {
  if (id) return empty("approval", "This item is gone", "Its sandbox has ended, or it was decided long ago.");
  const advice = ["A request waits here when its rule has ", code("approval: required"), ". A timeout denies it."];
  return empty("approval", "Nothing to decide", advice);
}
