// One held request or proposed rule, and the buttons that decide it.

import { call, tenant } from "../api.js";
import { h } from "../dom.js";
import { bytes, duration, relative, words } from "../format.js";
import { action } from "./dialogs.js";
import { block, code, facts, notice, part, quiet, sandboxUrl, secret, statePill } from "./widgets.js";

export const KINDS = {
  request: "Held request",
  tunnel: "Held tunnel",
  message: "Held message",
  proposal: "Proposed rule",
};
const SPANS = {
  "10m": "these rules, for 10 minutes",
  "1h": "these rules, for 1 hour",
  "8h": "these rules, for 8 hours",
};

/** @param {Approval} approval */
export function drawApproval(approval) {
  const { sandbox, state, rules, request, proposal, decision } = approval;
  const holders = rules.map(({ rule, layer }) => (layer === "grant" ? rule : `${rule} (${layer})`)).join(", ");
  const about = facts({
    Sandbox: h("a", { href: sandboxUrl(sandbox.id) }, sandbox.name),
    Tenant: sandbox.tenant,
    Task: sandbox.task,
    "Held by": holders && code(holders),
    Secrets: request?.secrets.map(secret),
    Asked: relative(approval.created),
    "Times out": state === "pending" && relative(approval.expires),
  });
  const hasMore = approval.cut.length > 0 && (request?.body.bytes ?? 0) > 0;
  const body = [
    h("p", { class: "target" }, approval.summary),
    decision && drawDecision(approval, decision),
    about,
    request && drawRequest(request),
    proposal && drawProposal(proposal),
    state === "pending" && approval.cut.map((sentence) => notice("warn", sentence)),
    hasMore && h("p", {}, code(`tollkeep approvals body ${approval.id}`), " prints all that is held."),
  ];
  const header = h("header", {}, h("h2", {}, KINDS[approval.kind]), statePill(state));
  return [header, h("div", { class: "body" }, body), state === "pending" && drawControls(approval)];
}

/** @param {HeldRequest} request */
function drawRequest({ method, url, headers, trailers, actions, body }) {
  const lines = (/** @type {[string, string][]} */ fields) => fields.map(([name, value]) => `${name}: ${value}`);
  const head = [`${method} ${url}`, ...lines(headers)].join("\n");
  return [
    actions.map((each) => part(`It calls ${each.action}`, each.arguments && block(each.arguments))),
    body.bytes > 0 &&
      part(`Body, ${bytes(body.bytes)}`, body.text === null ? quiet("It is not shown.") : block(body.text)),
    part("Request", block(head)),
    trailers.length > 0 && part("Trailers", block(lines(trailers).join("\n"))),
  ];
}

/** @param {Proposal} proposal */
function drawProposal({ rule, reason, adds, examples, warnings }) {
  return [
    warnings.map((sentence) => notice("warn", sentence)),
    part("It would allow", h("p", {}, adds)),
    examples.length > 0 && part("Refused now, and allowed then", block(examples.join("\n"))),
    part("The rule as it was sent", block(rule)),
    reason && part("The sandbox's own words, unverified", h("blockquote", {}, reason)),
  ];
}

/** @param {Approval} approval @param {NonNullable<Approval["decision"]>} decision */
function drawDecision(approval, { by, at, for_seconds: seconds, reason }) {
  const isDecided = approval.state === "approved" || approval.state === "denied";
  const span = seconds ? `, for ${duration(seconds * 1000)}` : "";
  const [problem, end] = [h("div", { role: "alert" }), Date.parse(at) + (seconds ?? 0) * 1000];
  const stop = () => decide(approval, "deny", {});
  return notice(
    isDecided ? (approval.state === "approved" ? "good" : "bad") : "plain",
    h("strong", {}, words(approval.state), isDecided && ` by ${by}`, span),
    h("p", {}, reason),
    approval.state === "approved" && end > Date.now() && action("End it now", "small", problem, stop),
    problem,
  );
}

/** @param {Approval} approval */
function drawControls(approval) {
  const [isProposal, problem] = [approval.kind === "proposal", h("div", { role: "alert" })];
  const label = "Reason (optional). The sandbox can read it.";
  const reason = h("input", { type: "text", placeholder: label, "aria-label": label, maxlength: "500" });
  const spans = Object.entries({ ...(approval.needs_time ? {} : { "": "only this, once" }), ...SPANS });
  const options = spans.map(([value, text]) => h("option", { value }, words(text)));
  const scope = h("select", { "aria-label": "What to approve" }, options);
  const deny = () => decide(approval, "deny", { reason: reason.value });
  const approve = () =>
    decide(approval, "approve", { reason: reason.value, for: (!isProposal && scope.value) || undefined });
  const yes =
    approval.operator_only && tenant() !== null
      ? quiet("Only the operator can approve this.")
      : [!isProposal && scope, action(isProposal ? "Add the rule" : "Approve", "primary", problem, approve)];
  return h(
    "footer",
    { class: "decide" },
    problem,
    reason,
    action(isProposal ? "Reject" : "Deny", "risky", problem, deny),
    yes,
  );
}

/** The digest ties the decision to what was on the screen. @param {Approval} approval @param {string} verb
 * @param {object} order */
function decide({ id, digest }, verb, order) {
  return call("POST", `/v1/approvals/${encodeURIComponent(id)}/${verb}`, { digest, ...order });
}
