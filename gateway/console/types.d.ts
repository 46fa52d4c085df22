// What the admin API answers, as far as the console reads it. `tollkeep schema admin` has the whole.

type Outcome = "allowed" | "denied" | "failed" | "open" | "finding" | "change";
type Tone = "good" | "bad" | "warn" | "info" | "plain";
type Child = Node | string | false | null | undefined | Child[];

/** A part of the page that keeps itself up to date. */
interface View<Result = unknown> {
  element: HTMLElement;
  refresh(): Promise<Result>;
}

interface Counts {
  allowed: number;
  denied: number;
  findings: number;
  bytes_out: number;
  bytes_in: number;
  last: number;
}

interface Identity {
  id: string;
  name: string;
  tenant: string | null;
  task: string | null;
}

interface Bar {
  time: number;
  allowed: number;
  denied: number;
}

interface Share {
  name: string;
  counts: Counts;
}

interface Overview {
  since: number;
  gap: number | null;
  sandbox: Identity | null;
  counts: Counts;
  chart: Bar[];
  destinations: Share[];
  secrets: Share[];
  cut: boolean;
}

interface Parties {
  dst_endpoint?: { hostname?: string; ip?: string; port?: number };
  http_request?: { http_method?: string; url: { path: string; scheme?: string; query_string?: string } };
  query?: { hostname: string; type: string };
  connection_info?: { direction_id: number };
}

interface AuditRecord extends Parties {
  time: number;
  class_uid: number;
  severity_id: number;
  status_id?: number;
  is_alert?: boolean;
  status_code?: string;
  status_detail?: string;
  message?: string;
  comment?: string;
  count?: number;
  duration?: number;
  http_response?: { code: number };
  traffic?: { bytes_out: number; bytes_in: number };
  firewall_rule?: { name: string };
  policy?: { name?: string; version?: string };
  entity?: { name: string; type?: string; uid?: string };
  finding_info?: { uid: string; title: string; types: string[] };
  evidences?: Parties[];
  metadata: { uid: string; correlation_uid?: string };
  unmapped: {
    sandbox?: string;
    sandbox_id?: string;
    tenant?: string;
    task?: string;
    secrets?: string[];
    actions?: { protocol: string; kind: string; name: string; rule?: string; outcome: string }[];
    method?: string;
    change?: string;
    by?: string;
    masked?: boolean;
    observed?: string;
    approval?: string;
    websocket?: string;
    folded?: Record<string, number>;
  };
}

interface Entry {
  number: number;
  outcome: Outcome;
  record: AuditRecord;
}

interface Entries {
  cursor: number;
  more: boolean;
  records: Entry[];
}

interface Usage {
  rule: string;
  used: number;
  total: number | null;
  rate: string | null;
  sent: number;
  bytes: number | null;
  waits_for: string | null;
  ended_by: string | null;
}

interface Sandbox extends Identity {
  labels: Record<string, string>;
  parent: string | null;
  fixed: boolean;
  state: "warm" | "active" | "expired" | "paused" | "detached";
  problem: string | null;
  revision: number;
  created: string;
  expires: string | null;
  attach: Record<string, unknown> | null;
  grant_name: string | null;
  grant?: string;
  warnings: string[];
  usage: Usage[];
}

interface Provisos {
  rate?: string;
  total?: number;
  bytes?: number;
  after?: string[];
  within?: string;
  until?: string[];
  approval?: boolean;
}

interface Rule {
  id: string;
  scheme?: string[];
  host?: string[];
  port?: number[];
  methods?: string[];
  path?: string[];
  query?: Record<string, string>;
  headers?: Record<string, string>;
  body?: string;
  calls?: string[];
  websocket?: string;
  tunnel?: string;
  secret?: string[];
  foreign_credentials?: string;
  ranges?: string;
  capture?: string;
  conditions?: Record<string, Provisos>;
}

interface Rules {
  grant: { allow: Rule[]; deny: Rule[] };
  bounds: string[];
}

interface HeldRequest {
  method: string;
  url: string;
  headers: [string, string][];
  trailers: [string, string][];
  secrets: string[];
  actions: { action: string; arguments: string }[];
  body: { bytes: number; text: string | null };
}

interface Proposal {
  rule: string;
  reason: string | null;
  adds: string;
  examples: string[];
  warnings: string[];
}

interface Approval {
  id: string;
  kind: "request" | "tunnel" | "message" | "proposal";
  state: "pending" | "approved" | "denied" | "timed_out" | "withdrawn";
  sandbox: Identity;
  created: string;
  expires: string;
  digest: string;
  summary: string;
  rules: { rule: string; layer: string }[];
  operator_only: boolean;
  needs_time: boolean;
  cut: string[];
  request?: HeldRequest;
  proposal?: Proposal;
  decision?: { by: string; at: string; for_seconds: number | null; reason: string | null };
}

interface Approvals {
  approvals: Approval[];
  unlisted: number;
}
