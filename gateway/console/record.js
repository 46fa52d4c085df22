// Reads an audit record.

import { counted, words } from "./format.js";

/** @type {Record<Outcome, Tone>} */
export const TONES = { allowed: "good", denied: "bad", failed: "warn", open: "info", finding: "warn", change: "plain" };

/** Those whose own names would not read well. */
const CHANGES = new Map(
  Object.entries({
    create: "Created",
    fork: "Forked",
    update: "Updated",
    pause: "Paused",
    resume: "Resumed",
    expire: "Expired",
    revoke: "Revoked",
    secret_fetch: "Fetched the secret",
    secret_rotate: "Rotated the secret",
    secret_release: "Released the secret",
    admin_refused: "Refused an admin call",
  }),
);

/** A finding names its request as evidence. @param {AuditRecord} record @returns {Parties} */
export const parties = (record) => record.evidences?.[0] ?? record;

/** @param {AuditRecord} record @returns {[Tone, string]} */
export const severity = ({ severity_id }) => (severity_id >= 4 ? ["bad", "High"] : ["warn", "Medium"]);

/** What was asked for, as a verb, a host and the rest. @param {AuditRecord} record */
export function subject(record) {
  const { dst_endpoint: to, http_request: request, query, connection_info: connection } = parties(record);
  const { change, folded, method, websocket } = record.unmapped;
  if (change) {
    const what = record.entity?.type === "gateway" ? record.message : record.entity?.name;
    return { verb: "", host: CHANGES.get(change) ?? words(change), rest: ` ${what ?? ""}` };
  }
  if (folded) return { verb: "", host: counted(record.count ?? 0, "denial"), rest: ", too many to list" };
  if (query) return { verb: "DNS", host: query.hostname, rest: ` ${query.type}` };
  const name = to?.hostname ?? (to?.ip?.includes(":") ? `[${to.ip}]` : to?.ip) ?? "unknown host";
  const usualPort = request && (request.url.scheme === "http" ? 80 : 443);
  const host = to?.port && to.port !== usualPort ? `${name}:${to.port}` : name;
  if (!request) return { verb: connection?.direction_id === 1 ? "IN" : "TCP", host, rest: "" };
  const keys = request.url.query_string ? `?${request.url.query_string}` : "";
  return { verb: websocket ? "WS" : (request.http_method ?? method ?? "HTTP"), host, rest: request.url.path + keys };
}

/**
 * The narrowest rule for a plain request that had none, and raised no finding. The sandbox chose the text, so it is
 * offered only if nothing in it could be a wildcard or leave its quotes.
 * @param {AuditRecord} record
 */
export function ruleFor({ status_code, http_request: request, dst_endpoint: to, unmapped, is_alert }) {
  if (is_alert || status_code !== "no_rule" || unmapped.actions || unmapped.websocket) return null;
  if (!request?.http_method || !to?.hostname || !/^[\w.-]+$/.test(to.hostname)) return null;
  if (!/^\/[\w./~@:+,=-]{0,400}$/.test(request.url.path)) return null;
  const isPlain = request.url.scheme === "http";
  const keys = [
    `host: "${to.hostname}"`,
    isPlain && "scheme: http",
    to.port !== (isPlain ? 80 : 443) && `port: ${to.port}`,
    `methods: [${request.http_method}]`,
    `path: "${request.url.path}"`,
  ];
  return `- ${keys.filter(Boolean).join("\n  ")}`;
}

/** What each kind of finding means. */
export const MEANINGS = new Map(
  Object.entries({
    misused_placeholder: "A placeholder was sent where its secret may not go. The secret was not attached.",
    foreign_credential: "The sandbox brought a credential of its own, which could send data to another account.",
    secret_echoed: "An upstream sent a real secret back. The sandbox got a mask in its place.",
    private_address: "A destination led to a private address that the configuration does not open.",
    metadata_address: "The sandbox aimed at a cloud metadata service, which hands out the machine's credentials.",
    dns_rebinding: "A name that led to a public address now leads to a private one.",
    dns_exfiltration: "The names that were looked up look like encoded data. No query left the gateway.",
    denial_burst: "Many requests were refused in a short time. The grant is too narrow, or the task is probing it.",
    audit_gap: "Some events could not be written to the audit log.",
  }),
);
