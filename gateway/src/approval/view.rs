//! Approvals as the admin API and the webhook show them. All their text is inert, and has no secret.

use serde::Serialize;
use utoipa::ToSchema;

/// Something that waits, or has waited, for a decision.
#[derive(Serialize, ToSchema)]
#[schema(as = Approval)]
pub(crate) struct View {
    pub(crate) id: String,
    pub(super) kind: Kind,
    pub(crate) state: State,
    pub(super) sandbox: Owner,
    #[schema(format = DateTime)]
    pub(super) created: String,
    /// When it times out.
    #[schema(format = DateTime)]
    pub(super) expires: String,
    /// Of exactly what is held.
    pub(super) digest: String,
    pub(super) summary: String,
    /// Those that hold it.
    pub(super) rules: Vec<HoldingRule>,
    /// A ceiling holds it, so no tenant can approve it.
    pub(super) operator_only: bool,
    /// Its body is not held whole, so it can only be approved `for` a time.
    pub(super) needs_time: bool,
    /// A sentence for each thing that is not shown.
    pub(super) cut: Vec<String>,
    /// While it is pending, and not in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request: Option<HeldRequest>,
    /// Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) proposal: Option<ProposedRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) decision: Option<Decided>,
}

/// Approvals, oldest first.
#[derive(Serialize, ToSchema)]
#[schema(as = Approvals)]
pub(crate) struct Listing {
    pub(super) approvals: Vec<View>,
    /// How many more there are than one list holds.
    pub(super) unlisted: usize,
    /// Differs whenever the list does.
    pub(crate) version: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ApprovalKind)]
pub(crate) enum Kind {
    Request,
    Tunnel,
    Message,
    Proposal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ApprovalState)]
pub(crate) enum State {
    Pending,
    Approved,
    Denied,
    TimedOut,
    /// Its client, its grant, its sandbox or the gateway went first.
    Withdrawn,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Owner {
    pub(super) id: Option<String>,
    pub(super) name: String,
    pub(super) tenant: Option<String>,
    pub(super) task: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct HoldingRule {
    pub(super) rule: String,
    /// `grant`, `parent` or `ceiling`.
    pub(super) layer: &'static str,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub(super) struct HeldRequest {
    pub(super) method: String,
    pub(super) url: String,
    /// Each is a name and a value.
    #[schema(value_type = Vec<Vec<String>>)]
    pub(super) headers: Vec<[String; 2]>,
    /// Likewise, those that follow the body.
    #[schema(value_type = Vec<Vec<String>>)]
    pub(super) trailers: Vec<[String; 2]>,
    /// The names of those that it would be sent with.
    pub(super) secrets: Vec<String>,
    pub(super) actions: Vec<HeldAction>,
    pub(super) body: HeldBody,
}

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct HeldAction {
    pub(super) action: String,
    pub(super) arguments: String,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub(super) struct HeldBody {
    /// As many as are held.
    pub(super) bytes: usize,
    /// Its start, without any content coding. Null if there is none to show.
    pub(super) text: Option<String>,
}

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct ProposedRule {
    /// As the sandbox sent it.
    pub(super) rule: String,
    /// The sandbox's own words.
    pub(super) reason: Option<String>,
    /// What the compiled rule allows.
    pub(super) adds: String,
    /// Requests that it would allow, and that are refused now.
    pub(super) examples: Vec<String>,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Decided {
    /// `operator`, `tenant:NAME`, `webhook`, `webhook:NAME` or `gateway`.
    pub(super) by: String,
    #[schema(format = DateTime)]
    pub(super) at: String,
    /// From `at`, for how long its rules need no approval.
    pub(super) for_seconds: Option<f64>,
    pub(crate) reason: Option<String>,
}

impl State {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::TimedOut => "timed out",
            Self::Withdrawn => "withdrawn",
        }
    }
}
