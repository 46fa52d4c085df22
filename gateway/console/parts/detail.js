// All about one record, and first of all why it was refused.

import { h } from "../dom.js";
import { bytes, duration, moment, number, words } from "../format.js";
import { MEANINGS, parties, ruleFor, severity, subject, TONES } from "../record.js";
import { openDialog } from "./dialogs.js";
import { block, code, copyButton, facts, notice, part, pill, quiet, sandboxUrl, secret, statePill } from "./widgets.js";

/** @type {Record<Outcome, string>} */
const TITLES = {
  allowed: "Allowed",
  denied: "Why it was refused",
  failed: "Allowed, and then failed",
  open: "Still open",
  finding: "Finding",
  change: "Change",
};

/** @param {Entry} entry */
export function showDetail({ outcome, record }) {
  const { verb, host, rest } = subject(record);
  const [rule, actions, json] = [ruleFor(record), record.unmapped.actions, JSON.stringify(record, null, 2)];
  const calls = actions?.map((call) =>
    h("li", {}, statePill(call.outcome), code(call.name), quiet(`${call.protocol} ${call.kind}`)),
  );
  const advice = "If the task needs this request, add this under allow in its grant, with a secret if it uses one.";
  openDialog(
    "drawer",
    TITLES[outcome],
    record.finding_info?.types[0] !== "audit_gap" &&
      h("p", { class: "target" }, h("b", {}, verb), " ", host, quiet(rest)),
    reasons(outcome, record),
    rule &&
      part("To allow it", h("p", {}, quiet(advice)), h("div", { class: "copyable" }, block(rule), copyButton(rule))),
    calls && part("Calls inside it", h("ul", { class: "calls" }, calls)),
    part("Details", particulars(outcome, record)),
    h(
      "details",
      {},
      h("summary", {}, "The audit record"),
      h("div", { class: "copyable" }, block(json), copyButton(json)),
    ),
  );
}

/** @param {Outcome} outcome @param {AuditRecord} record */
function reasons(outcome, { finding_info: finding, status_code, status_detail, message, unmapped }) {
  const meaning = MEANINGS.get(finding?.types[0] ?? "");
  const detail = status_detail ?? (outcome !== "change" && message);
  return [
    finding && notice("warn", h("strong", {}, finding.title), h("p", {}, meaning)),
    detail && notice(finding ? "plain" : TONES[outcome], status_code && code(status_code), h("p", {}, detail)),
    unmapped.observed && notice("warn", "It passed only because of --observe. Otherwise: ", code(unmapped.observed)),
    unmapped.masked && !finding && notice("warn", MEANINGS.get("secret_echoed")),
  ];
}

/** @param {Outcome} outcome @param {AuditRecord} record */
function particulars(outcome, record) {
  const { unmapped, traffic, policy, metadata } = record;
  const [to, isTraffic] = [parties(record).dst_endpoint, outcome !== "change" && outcome !== "finding"];
  const approval = unmapped.approval ?? (/^(approval|proposal)$/.test(record.entity?.type ?? "") && record.entity?.uid);
  const folded = Object.entries(unmapped.folded ?? {}).map(([name, count]) => `${words(name)}: ${number(count)}`);
  return facts({
    Time: moment(record.time),
    Severity: outcome === "finding" && pill(...severity(record)),
    Times: (record.count ?? 1) > 1 && number(record.count ?? 1),
    Counted: folded.join(", "),
    Sandbox: unmapped.sandbox_id ? h("a", { href: sandboxUrl(unmapped.sandbox_id) }, unmapped.sandbox) : null,
    Tenant: unmapped.tenant,
    Task: unmapped.task,
    By: unmapped.by,
    Message: outcome === "change" && record.message,
    Comment: record.comment,
    Grant: [policy?.name, policy?.version && `revision ${policy.version}`].filter(Boolean).join(", "),
    Rule: record.firewall_rule && code(record.firewall_rule.name),
    Approval: approval && h("a", { href: `#/approvals/${encodeURIComponent(approval)}` }, approval),
    Secrets: unmapped.secrets?.map(secret),
    Address: to?.hostname && to.ip && code(to.ip),
    Status: record.http_response?.code.toString(),
    Traffic: traffic && `${bytes(traffic.bytes_out)} sent, ${bytes(traffic.bytes_in)} received`,
    Duration: isTraffic && duration(record.duration ?? 0),
    "Request id": metadata.correlation_uid ? code(metadata.correlation_uid) : isTraffic && code(metadata.uid),
  });
}
