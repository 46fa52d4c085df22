// One sandbox: its grant, its budgets, what it has done, and the button that ends it.

import { call, get, ifMissing } from "../api.js";
import { h, update } from "../dom.js";
import { relative } from "../format.js";
import { action, confirm } from "../parts/dialogs.js";
import { feed } from "../parts/feed.js";
import { drawBudgets, drawGrant } from "../parts/grant.js";
import { totals } from "../parts/totals.js";
import { card, code, empty, facts, heading, loading, notice, quiet, sandboxUrl, statePill } from "../parts/widgets.js";

/** In milliseconds. A reload can change a ceiling and leave the revision as it is. */
const RULES_LIFE = 30000;

/** @param {string} id @returns {View} */
export function sandboxPage(id) {
  const path = `/v1/sandboxes/${encodeURIComponent(id)}`;
  const [sums, records] = [totals(id), feed(id)];
  const [top, about, grant, budgets, grantName] = [loading(), h("div"), loading(), loading(), quiet()];
  const problem = h("div", { role: "alert" });
  const ofLiving = [card("About", null, about), card("Budgets", null, budgets), card("Grant", grantName, grant)];
  const main = h("div", { class: "stack" }, ofLiving[2], sums.chart, records.element);
  const side = h("div", { class: "stack" }, ofLiving[0], ofLiving[1], sums.destinations, sums.secrets);
  const body = h("div", { class: "stack", hidden: true }, sums.tiles, h("div", { class: "columns" }, main, side));
  let rulesKey = "";

  async function refresh() {
    /** @type {[Sandbox | null, Overview, unknown]} */
    const [sandbox, overview] = await Promise.all([get(path).catch(ifMissing), sums.refresh(), records.refresh()]);
    if (sandbox && sandbox.id !== id) return location.replace(sandboxUrl(sandbox.id));
    const who = sandbox ?? overview.sandbox;
    body.hidden = !who;
    for (const element of ofLiving) element.hidden = !sandbox;
    const hadFocus = top.contains(document.activeElement) && document.activeElement?.localName;
    update(top, [who?.name, who?.task, sandbox?.state, sandbox?.problem, sandbox?.warnings], () =>
      drawTop(who, sandbox),
    );
    if (!top.contains(document.activeElement) && (hadFocus || !rulesKey) && document.activeElement === document.body) {
      top.querySelector(hadFocus === "button" && sandbox ? "button" : "h1")?.focus({ preventScroll: true });
    }
    if (!sandbox) return;
    update(about, { ...sandbox, usage: [], grant: "" }, drawAbout);
    update(budgets, sandbox.usage, drawBudgets);
    update(grantName, [sandbox.grant_name, `revision ${sandbox.revision}`], (all) => all.filter(Boolean).join(", "));
    const key = `${sandbox.revision} ${Math.floor(Date.now() / RULES_LIFE)}`;
    if (key === rulesKey) return;
    /** @type {Rules | null} */
    const rules = await get(`${path}/rules`).catch(ifMissing);
    update(grant, [rules, sandbox.grant], () => rules && drawGrant(rules, sandbox.grant));
    rulesKey = key;
  }

  /** @param {Identity | null} who @param {Sandbox | null} sandbox */
  function drawTop(who, sandbox) {
    if (!who) return [heading("Sandbox", id), empty("sandbox", "No such sandbox", "It was revoked, or is not yours.")];
    const header = heading(who.name, who.task, sandbox && controls(sandbox));
    header.querySelector("h1")?.after(statePill(sandbox?.state ?? "revoked"));
    const notices = [
      !sandbox && notice("plain", "This sandbox is gone, and nothing of it gets out. This is what it did."),
      sandbox?.problem && notice("bad", sandbox.problem),
      sandbox?.warnings.map((warning) => notice("warn", warning)),
    ];
    return h("div", { class: "stack" }, header, notices);
  }

  /** @param {Sandbox} sandbox */
  function controls({ name, state, attach, fixed }) {
    const [label, step] = state === "paused" || state === "detached" ? ["Resume", "resume"] : ["Pause", "pause"];
    const warning = [
      "Its connections are cut at once and every later request fails, and so do those of its forks. ",
      fixed ? "It comes back, as a new sandbox, at the next reload or restart." : "This cannot be undone.",
    ];
    const revoke = () => confirm(`Revoke ${name}?`, warning, "Revoke", () => call("DELETE", path));
    return [
      // The gateway cannot attach again what its own program attached, as `run` does.
      attach && action(`${label} sandbox`, "", problem, () => call("POST", `${path}/${step}`)),
      h("button", { type: "button", class: "button risky", click: revoke }, "Revoke…"),
    ];
  }

  return { element: h("div", { class: "stack" }, top, problem, body), refresh };
}

/** @param {Sandbox} sandbox */
function drawAbout({ id, tenant, created, expires, attach, parent, labels }) {
  /** @param {[string, unknown]} pair */
  const pair = ([key, value]) =>
    h("div", {}, code(quiet(key), " ", typeof value === "string" ? value : JSON.stringify(value)));
  return facts({
    Id: code(id),
    Tenant: tenant,
    Created: relative(created),
    Expires: expires ? relative(expires) : "never",
    Attached: Object.entries(attach ?? {}).map(pair),
    "Fork of": parent && h("a", { href: sandboxUrl(parent) }, parent),
    Labels: Object.entries(labels).map(pair),
  });
}
