//! Every reason for which a request or connection does not go through.
//!
//! One closed enum feeds the reply, the audit record and the exit summary. No variant holds a secret, a query value or
//! a body.

use std::{fmt, sync::Arc};

use http::{HeaderName, StatusCode};
use thiserror::Error;

use crate::{
    Rate,
    document::{Node, Problem, spell_size},
};

/// Why something was refused. `Display` says what happened, and [`Denial::hint`] what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its description")]
pub enum Denial {
    #[error("No rule allows {action}.")]
    NoRule { action: String, nearest: Option<(RuleName, String)>, redirected_by: Option<String> },
    #[error("The rule {rule} denies {action}.")]
    DeniedByRule { action: String, rule: RuleName },
    #[error("The grant has expired.")]
    Expired,
    #[error("The rule {rule} allows no more than {rate}.")]
    RateReached { rule: RuleName, rate: Rate, retry_after: Option<u64> },
    #[error("The rule {rule} allows no more than {total} in all.")]
    TotalReached { rule: RuleName, total: u64, left: u64 },
    #[error("The rule {rule} allows no more than {} to be sent.", spell_size(*.bytes))]
    BytesReached { rule: RuleName, bytes: u64, left: u64 },
    #[error("The rule {rule} holds only once {awaited}.")]
    NotYet { rule: RuleName, awaited: String },
    #[error("The rule {rule} ended when the rule {by} was used.")]
    Ended { rule: RuleName, by: RuleName },
    #[error("The rule {rule} needs approval, and the approver refused{}", said(.reason.as_deref()))]
    ApprovalDenied { rule: RuleName, reason: Option<String> },
    #[error("The rule {rule} needs approval, and nobody decided while the request could wait.")]
    ApprovalTimeout { rule: RuleName },
    #[error("This sandbox has too many {what} waiting for a decision, or made too many within a minute.")]
    TooManyApprovals { what: &'static str },
    #[error("The proposal was not put to anyone: {cause}.")]
    BadProposal { cause: &'static str },
    #[error("What this request would spend cannot be recorded: {cause}.")]
    HistoryUnavailable { cause: &'static str },
    #[error("Under {bound}: {denial}")]
    Bounded { bound: BoundKind, denial: Box<Denial> },
    #[error("Tollkeep cut this off on its way, and the upstream may have acted on it. {0}")]
    Withdrawn(Box<Denial>),
    #[error("The grant has changed, and the new one would have to judge {what}.")]
    Unjudgeable { what: &'static str },
    #[error("{host} leads to {class}, which is closed to sandboxes.")]
    AddressBlocked { host: String, class: &'static str, can_be_opened: bool },
    #[error("The request is for {requested}, but its connection is for {committed}.")]
    HostMismatch { committed: String, requested: String, retry_helps: bool },
    #[error("The request is malformed or could be read in two ways: {0}.")]
    Ambiguous(Flaw),
    #[error("The request's headers are too large.")]
    HeadersTooLarge,
    #[error("The request is too large to judge: its {what}.")]
    TooLarge { what: &'static str, setting: Option<&'static str> },
    #[error("This sandbox has had ids looked up 60 times within a minute.")]
    TooManyLookups,
    #[error("The sandbox has too many refreshes of a login under way.")]
    TooManyRefreshes,
    #[error("An upgrade to {protocol} is not granted.")]
    Upgrade { protocol: String },
    #[error("The secret {secret} may not be used here: {misuse}.")]
    SecretNotGranted { secret: String, misuse: SecretMisuse },
    #[error("The {place} holds a credential that Tollkeep did not issue to this sandbox.")]
    ForeignCredential { place: String },
    #[error("The connection to {target} does not speak {expected}.")]
    UnknownProtocol { target: String, expected: &'static str },
    #[error("The client did not accept Tollkeep's certificate for {host}.")]
    CertificateRejected { host: String },
    #[error("The CA that signs Tollkeep's certificates has expired.")]
    CaExpired,
    #[error("The client stalled during {stage}.")]
    Stalled { stage: &'static str },
    #[error("The proxy password is missing, or is no sandbox's.")]
    ProxyPassword,
    #[error("This sandbox has used up its quota, limits.{setting}.")]
    Quota { setting: &'static str },
    #[error("The audit log cannot be written.")]
    AuditUnavailable,
    #[error("The secret {secret} is unavailable: {cause}.")]
    SecretUnavailable { secret: String, cause: String },
    #[error("The secret {secret} is unavailable: its source did not answer in time.")]
    SecretTimeout { secret: String },
    #[error("The upstream {target} failed: {cause}.")]
    UpstreamFailed { target: String, cause: String },
    #[error("The upstream {target} did not answer in time.")]
    UpstreamTimeout { target: String },
    #[error("The certificate of {target} did not verify: {cause}.")]
    UpstreamUntrusted { target: String, cause: String },
    #[error("The reply cannot be passed on safely: {cause}.")]
    ReplyWithheld { cause: String },
    #[error("The reply is withheld, as its credentials cannot be captured: {cause}.")]
    NotCaptured { cause: String },
    #[error("The token {secret} has expired.")]
    TokenExpired { secret: String },
}

impl Denial {
    /// The header that holds the code, in every reply that Tollkeep words.
    pub const HEADER: HeaderName = HeaderName::from_static("tollkeep-denial");

    pub(crate) const fn ambiguous(cause: &'static str, remedy: &'static str) -> Self {
        Self::Ambiguous(Flaw { cause, remedy })
    }

    /// The stable name that goes into the `Tollkeep-Denial` header and the audit record.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoRule { .. } => "no_rule",
            Self::DeniedByRule { .. } => "denied_by_rule",
            Self::Expired => "expired",
            Self::AddressBlocked { .. } => "address_blocked",
            Self::HostMismatch { .. } => "host_mismatch",
            Self::Ambiguous(_) => "ambiguous_request",
            Self::HeadersTooLarge | Self::TooLarge { .. } => "request_too_large",
            Self::TooManyLookups | Self::TooManyRefreshes => "limit_reached",
            Self::RateReached { .. } | Self::TotalReached { .. } | Self::BytesReached { .. } => "limit_reached",
            Self::NotYet { .. } => "not_yet_allowed",
            Self::Ended { .. } => "no_longer_allowed",
            Self::ApprovalDenied { .. } => "approval_denied",
            Self::ApprovalTimeout { .. } => "approval_timeout",
            Self::TooManyApprovals { .. } => "limit_reached",
            Self::BadProposal { .. } => "invalid_proposal",
            Self::HistoryUnavailable { .. } => "history_unavailable",
            Self::Unjudgeable { .. } => "grant_changed",
            Self::Bounded { denial, .. } | Self::Withdrawn(denial) => denial.code(),
            Self::Upgrade { .. } => "upgrade_not_granted",
            Self::SecretNotGranted { .. } => "secret_not_granted",
            Self::ForeignCredential { .. } => "foreign_credential",
            Self::UnknownProtocol { .. } => "unknown_protocol",
            Self::CertificateRejected { .. } => "certificate_rejected",
            Self::CaExpired => "ca_expired",
            Self::Stalled { .. } => "client_stalled",
            Self::ProxyPassword => "proxy_password",
            Self::Quota { .. } => "quota_reached",
            Self::AuditUnavailable => "audit_unavailable",
            Self::SecretUnavailable { .. } | Self::SecretTimeout { .. } => "secret_unavailable",
            Self::UpstreamFailed { .. } => "upstream_failed",
            Self::UpstreamTimeout { .. } => "upstream_timeout",
            Self::UpstreamUntrusted { .. } => "upstream_untrusted",
            Self::ReplyWithheld { .. } | Self::NotCaptured { .. } => "reply_withheld",
            Self::TokenExpired { .. } => "token_expired",
        }
    }

    /// A few words that say whose doing it is.
    pub fn title(&self) -> &'static str {
        if self.status().is_server_error() { "Failed beyond Tollkeep" } else { "Denied by Tollkeep" }
    }

    /// The HTTP status. It is a 5xx only when an upstream or a secret's source failed.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Ambiguous(_) | Self::UnknownProtocol { .. } | Self::BadProposal { .. } => StatusCode::BAD_REQUEST,
            Self::HostMismatch { retry_helps: true, .. } => StatusCode::MISDIRECTED_REQUEST,
            Self::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Quota { .. } | Self::TooManyApprovals { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::ProxyPassword => StatusCode::PROXY_AUTHENTICATION_REQUIRED,
            Self::TooManyLookups | Self::TooManyRefreshes => StatusCode::TOO_MANY_REQUESTS,
            Self::RateReached { retry_after: Some(_), .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::Bounded { denial, .. } | Self::Withdrawn(denial) => denial.status(),
            Self::Upgrade { .. } => StatusCode::UPGRADE_REQUIRED,
            Self::TokenExpired { .. } => StatusCode::UNAUTHORIZED,
            Self::Stalled { .. } => StatusCode::REQUEST_TIMEOUT,
            Self::UpstreamTimeout { .. } | Self::SecretTimeout { .. } => StatusCode::GATEWAY_TIMEOUT,
            Self::SecretUnavailable { .. }
            | Self::UpstreamFailed { .. }
            | Self::UpstreamUntrusted { .. }
            | Self::NotCaptured { .. }
            | Self::ReplyWithheld { .. } => StatusCode::BAD_GATEWAY,
            Self::NoRule { .. }
            | Self::DeniedByRule { .. }
            | Self::Expired
            | Self::RateReached { .. }
            | Self::TotalReached { .. }
            | Self::BytesReached { .. }
            | Self::NotYet { .. }
            | Self::Ended { .. }
            | Self::ApprovalDenied { .. }
            | Self::ApprovalTimeout { .. }
            | Self::HistoryUnavailable { .. }
            | Self::Unjudgeable { .. }
            | Self::TooLarge { .. }
            | Self::AddressBlocked { .. }
            | Self::HostMismatch { .. }
            | Self::SecretNotGranted { .. }
            | Self::ForeignCredential { .. }
            | Self::CertificateRejected { .. }
            | Self::CaExpired
            | Self::AuditUnavailable => StatusCode::FORBIDDEN,
        }
    }

    /// The seconds after which the same request may pass, if waiting is all that it takes.
    pub fn retry_after(&self) -> Option<u64> {
        match self {
            Self::RateReached { retry_after, .. } => *retry_after,
            Self::Bounded { denial, .. } => denial.retry_after(),
            _ => None,
        }
    }

    /// The rule of the sandbox's own grant that refused it, if one did.
    pub fn rule(&self) -> Option<&RuleName> {
        match self {
            Self::DeniedByRule { rule, .. }
            | Self::RateReached { rule, .. }
            | Self::TotalReached { rule, .. }
            | Self::BytesReached { rule, .. }
            | Self::NotYet { rule, .. }
            | Self::ApprovalDenied { rule, .. }
            | Self::ApprovalTimeout { rule }
            | Self::Ended { rule, .. } => Some(rule),
            _ => None,
        }
    }

    /// What the caller, or the person who runs it, can do.
    pub fn hint(&self) -> String {
        match self {
            Self::NoRule { nearest, redirected_by, .. } => {
                let redirect = redirected_by.iter().map(|host| format!("{host} redirected the client here. "));
                let rule = match nearest {
                    Some((rule, allows)) => format!("The nearest rule, {rule}, allows {allows}."),
                    None => {
                        "The grant has no rule for this host. http://tollkeep.internal/ lists what it allows.".into()
                    }
                };
                redirect.chain([rule]).collect()
            }
            Self::DeniedByRule { .. } => "A deny rule wins over every allow rule, so retrying will not help.".into(),
            Self::Expired => "Its ttl has run out. Start a new run, or ask the operator for a new grant.".into(),
            Self::RateReached { retry_after: Some(seconds), .. } => format!("Try again in {seconds} s."),
            Self::RateReached { .. } => "This one request has more actions than that. Send smaller batches.".into(),
            Self::TotalReached { left: 0, .. } | Self::BytesReached { left: 0, .. } => {
                "It is used up, so retrying will not help. Ask the operator for a higher limit.".into()
            }
            Self::TotalReached { left, .. } => format!("This request has more actions than the {left} left."),
            Self::BytesReached { left, .. } => format!("This is more than the {left} bytes left."),
            Self::NotYet { .. } => "Make that request first. http://tollkeep.internal/ lists the rules.".into(),
            Self::Ended { .. } => "That cannot be undone, so retrying will not help.".into(),
            Self::ApprovalDenied { .. } => "Do not send it again unchanged.".into(),
            Self::ApprovalTimeout { .. } => "Tell your user to watch `tollkeep approvals`, then send it again.".into(),
            Self::TooManyApprovals { .. } => "Wait until the earlier ones are decided, and for a minute.".into(),
            Self::BadProposal { .. } => "http://tollkeep.internal/proposals says how to propose a rule.".into(),
            Self::HistoryUnavailable { .. } => "The operator should check the gateway's state directory.".into(),
            Self::Unjudgeable { .. } => "Send the request again.".into(),
            // The nearest rule of a bound is not the sandbox's to know.
            Self::Bounded { bound, denial } if matches!(**denial, Self::NoRule { .. }) => {
                format!("The sandbox's own grant allows this, but cannot go beyond {bound}.")
            }
            Self::Bounded { denial, .. } | Self::Withdrawn(denial) => denial.hint(),
            Self::AddressBlocked { can_be_opened: true, .. } => {
                "If this is intended, the operator can list the host and its range under network.private.".into()
            }
            Self::AddressBlocked { .. } => "No setting opens this address.".into(),
            Self::HostMismatch { .. } => {
                "Open a connection for each host, with the same name in CONNECT, SNI and Host.".into()
            }
            Self::Ambiguous(flaw) => flaw.remedy.into(),
            Self::HeadersTooLarge => "Send fewer or smaller headers, or raise limits.header_bytes.".into(),
            Self::TooLarge { setting: Some(setting), .. } => format!("Send less, or raise {setting}."),
            Self::TooLarge { .. } => "Send less in one request.".into(),
            Self::TooManyLookups => "Wait a minute. One request can have up to 100 ids looked up at once.".into(),
            Self::Upgrade { protocol } if protocol == "websocket" => {
                "Use plain HTTP, or set `websocket: allow` on the rule.".into()
            }
            Self::Upgrade { .. } => "Send the request again without an Upgrade header.".into(),
            Self::SecretNotGranted { misuse, .. } => misuse.remedy().into(),
            Self::ForeignCredential { .. } => {
                "Send the placeholder from the environment, or set `foreign_credentials: allow` on the rule.".into()
            }
            Self::UnknownProtocol { .. } => "Other protocols need a rule with `tunnel: tcp`.".into(),
            Self::CertificateRejected { .. } => {
                "Point the client at $SSL_CERT_FILE or, if it pins certificates, grant the host with `tunnel: tls`."
                    .into()
            }
            Self::CaExpired => {
                "The operator should check the clock, then renew `ca.certificate` or rotate with `tollkeep ca`.".into()
            }
            Self::Stalled { .. } => "Send without long pauses, or raise the deadline under `limits`.".into(),
            Self::ProxyPassword => "Use the whole proxy URL that `tollkeep sandbox env` prints.".into(),
            Self::Quota { .. } => "Slow down, or do less at once. The operator can raise the quota.".into(),
            Self::AuditUnavailable => {
                "No new request, tunnel or message leaves until the operator makes the log writable again.".into()
            }
            Self::SecretUnavailable { .. } | Self::SecretTimeout { .. } => {
                "The operator should check the secret's source.".into()
            }
            Self::UpstreamFailed { .. } | Self::UpstreamTimeout { .. } => {
                "The grant allows this. The fault is beyond Tollkeep, and a retry may help.".into()
            }
            Self::UpstreamUntrusted { .. } => {
                "If the host uses a private CA, the operator can add it to network.ca_files.".into()
            }
            Self::TooManyRefreshes => "Wait for the reply to one before sending another.".into(),
            Self::TokenExpired { .. } => "Ask its token endpoint for a new one.".into(),
            Self::NotCaptured { .. } => {
                "Outside AWS, ask for JSON and name the credential under `capture.fields`.".into()
            }
            Self::ReplyWithheld { .. } => {
                "This reply is read for secrets, or for a rule. If it is compressed, try `Accept-Encoding: identity`."
                    .into()
            }
        }
    }
}

fn said(reason: Option<&str>) -> String {
    reason.map_or(".".into(), |reason| format!(": \"{reason}\"."))
}

/// What is wrong with a request's form, and how to put it right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Error)]
#[error("{cause}")]
pub struct Flaw {
    /// A clause, such as "the target has a fragment".
    pub cause: &'static str,
    /// A sentence for the caller.
    pub remedy: &'static str,
}

impl Node {
    pub(crate) fn flawed(&self, flaw: Flaw) -> Problem {
        self.problem(flaw.cause).help(flaw.remedy)
    }
}

/// Whose grant stands over a sandbox's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundKind {
    /// The operator's. Its counters are apart from the sandbox's own.
    Ceiling,
    /// That of a sandbox which this one was forked from. A rule's id means the same counter in both.
    Ancestor,
}

impl fmt::Display for BoundKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ceiling => "the operator's ceiling",
            Self::Ancestor => "the parent's grant",
        })
    }
}

/// How a request would have misused a secret.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its description")]
pub enum SecretMisuse {
    #[error("it is not bound to this host")]
    UnboundHost,
    #[error("no rule that matches the request names it")]
    UnnamedByRule,
    #[error("its placeholder is in the {0}, where it would not be swapped")]
    OutsideSlot(String),
    #[error("its owner has not consented to `{0}` in a tenant's rule")]
    NoConsent(&'static str),
    #[error("the operator has withdrawn it")]
    Withdrawn,
    #[error("the request is plain HTTP")]
    PlainHttp,
    #[error("TRACE would echo it")]
    Trace,
    #[error("it signs only what an `aws` rule allows")]
    NoAwsRule,
    #[error("the presigned URL has expired")]
    PresignedUrlExpired,
    #[error("this is {0} that returns new credentials")]
    Issuer(&'static str),
}

impl SecretMisuse {
    fn remedy(&self) -> &'static str {
        match self {
            Self::UnboundHost => "Send a placeholder only to the hosts of its secret.",
            Self::UnnamedByRule => "Send the request without it, or name the secret in the rule.",
            Self::OutsideSlot(_) => "Send it as the whole credential, in one of the secret's slots.",
            Self::PlainHttp => "Use https, or set `plain_http: allow` on the secret.",
            Self::Issuer(_) => "Use `capture`, in AWS only for STS. A literal path or action hands over the real ones.",
            Self::NoAwsRule => "Give the rule an `aws` key that names the service and its actions.",
            Self::PresignedUrlExpired => "Presign it again, for at most seven days.",
            Self::Withdrawn => "Take it out of the rule, or ask the operator to restore it.",
            Self::NoConsent(_) => "Take it out of the rule, or ask the operator to list it in `tenants_may`.",
            Self::Trace => "Use another method.",
        }
    }
}

/// A rule's `id`, or its place in the grant, such as `allow[2]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleName(pub(crate) Arc<str>);

impl RuleName {
    /// Whether the author chose it.
    pub fn is_id(&self) -> bool {
        !self.0.ends_with(']')
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl serde::Serialize for RuleName {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0)
    }
}

impl fmt::Display for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
