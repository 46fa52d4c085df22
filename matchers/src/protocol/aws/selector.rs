//! The `aws` key of a rule. Where a call does not say what a key tests, an allow rule misses it and a deny rule hits.

use std::fmt;

use serde_json::Value;

use super::{
    Action, Call, Siting, Source,
    key::{Keys, Pattern},
    operations::{self, DELETE_VERSION},
};
use crate::{
    document::{Fields, Node, Problem, closest, schema},
    effect::Effect,
    protocol::Deed,
    request::sigv4::S3,
    value::{Names, Recollection, RegexBudget},
};

#[derive(Debug, Clone)]
pub(crate) struct Selector {
    pub(crate) effect: Effect,
    pub(crate) service: Names,
    pub(crate) region: Names,
    pub(crate) action: Names,
    pub(crate) bucket: Names,
    /// Empty for any.
    pub(crate) keys: Vec<Pattern>,
}

impl Selector {
    pub(in crate::protocol) fn read(node: &Node, effect: Effect, budget: &mut RegexBudget) -> Result<Self, Problem> {
        let fields = node.fields("`aws`", &["service", "region", "action", "bucket", "key"])?;
        if effect == Effect::Allow {
            fields.require("service", S3)?;
        }
        check_spelling(fields)?;
        let mut names = |key| Names::read(fields.get(key), effect, budget);
        let (service, region, action, bucket) =
            (names("service")?, names("region")?, names("action")?, names("bucket")?);
        if let Some(node) = fields.get("bucket").or(fields.get("key")).filter(|_| !service.include(S3, effect)) {
            return Err(node.problem("only S3 has buckets and keys").help("use the rule's `path` or `body` instead"));
        }
        Ok(Self {
            effect,
            service,
            region,
            action,
            bucket,
            keys: fields.each("key", |key| Pattern::read(key, effect))?,
        })
    }

    pub(in crate::protocol) fn schema() -> Value {
        let keys = [
            (
                "service",
                "The service's signing name, as in s3 or bedrock. An allow rule needs it.",
                schema::condition(),
            ),
            ("region", "The region. By default, any.", schema::condition()),
            ("action", "The operation, as in GetObject. By default, any.", schema::condition()),
            ("bucket", "The S3 bucket. By default, any.", schema::condition()),
            ("key", "The S3 keys, as in out/**. By default, any.", schema::choices(schema::text())),
        ];
        schema::fields(&[], keys)
    }

    pub(super) fn allows(&self) -> bool {
        self.effect == Effect::Allow
    }

    pub(crate) fn matches(&self, call: &Call) -> bool {
        self.service.include(call.target.service(), self.effect)
            && self.region.include(call.target.region(), self.effect)
            && self.has_action(call.action.as_ref())
            && (self.bucket.is_any() || call.bucket.as_ref().is_some_and(|name| self.bucket.include(name, self.effect)))
            && (self.keys.is_empty() || self.has_keys(&call.keys))
    }

    /// Whether it can allow a copy's source in the destination's bucket, or in another. A rule's `host` and `path` are
    /// the destination's, so the selector must say for itself what they leave open.
    pub(crate) fn reaches_source(&self, in_other_bucket: bool, siting: Siting) -> bool {
        match siting {
            Siting::AnyBucket => true,
            Siting::ByHost => !in_other_bucket || !self.bucket.is_any(),
            Siting::ByPath => !self.bucket.is_any() && !self.keys.is_empty(),
        }
    }

    /// Whether it can allow `call`, if it matches. `siting` is its rule's.
    pub(crate) fn reaches(&self, call: &Call, siting: impl FnOnce() -> Siting) -> bool {
        call.source.is_none_or(|source| self.reaches_source(source == Source::OtherBucket, siting()))
    }

    /// Whether it picks `call` by its action's name, with no wildcard.
    pub(crate) fn names(&self, call: &Call) -> bool {
        self.matches(call) && call.action.as_ref().is_some_and(|action| self.action.spell(&action.name))
    }

    pub(in crate::protocol) fn recalls(&self, deed: &Deed) -> Recollection {
        let call = Call::recorded(deed)?;
        if !matches!(&call.keys, Keys::Many(readings) if readings.is_empty()) || self.keys.is_empty() {
            return Ok(self.matches(&call));
        }
        if (Self { keys: Vec::new(), ..self.clone() }).matches(&call) { Err("a listing's prefix") } else { Ok(false) }
    }

    pub(in crate::protocol) fn is_near(&self, call: &Call) -> bool {
        self.service.include(call.target.service(), Effect::Allow)
    }

    pub(crate) fn has_action(&self, action: Option<&Action>) -> bool {
        let Some(action) = action else { return self.action.is_any() || !self.allows() };
        // Its body is not read, and may ask for either.
        let could_be: &[_] =
            if action.name == "DeleteObjects" && !self.allows() { &["DeleteObject", DELETE_VERSION] } else { &[] };
        let mut names = action.covered_by.iter().chain(could_be).copied().chain([&*action.name]);
        names.any(|name| self.action.include(name, self.effect))
    }

    fn has_keys(&self, keys: &Keys) -> bool {
        match keys {
            Keys::None => false,
            Keys::Lookup => self.allows(),
            Keys::One { readings, .. } | Keys::Many(readings) if self.allows() => {
                readings.iter().all(|reading| self.keys.iter().any(|pattern| pattern.holds(reading)))
            }
            Keys::One { readings, .. } | Keys::Many(readings) => {
                readings.iter().any(|reading| self.keys.iter().any(|pattern| pattern.touches(reading)))
            }
        }
    }
}

/// A name that nothing has would leave a deny rule idle, and nobody would notice.
fn check_spelling(fields: Fields<'_>) -> Result<(), Problem> {
    let texts = |key| fields.get(key).into_iter().flat_map(Node::items).filter_map(|it| Some((it, it.text().ok()?)));
    for (node, service) in texts("service") {
        if let Some(name) = super::endpoint::signing_name(service).filter(|name| *name != service) {
            return Err(node.problem("a service goes by its signing name").help(format!("write {name}")));
        }
    }
    if let Some((node, _)) = texts("bucket").find(|(_, bucket)| bucket.contains(['/', ':'])) {
        return Err(node.problem("this is not a bucket's name").help("give the name alone, and the rest under `key`"));
    }
    let is_s3_alone = texts("service").map(|(_, service)| service).eq([S3]);
    let known = if is_s3_alone { operations::names() } else { Vec::new() };
    for (node, action) in texts("action") {
        if action.contains(':') {
            let help = "give the two apart, as in {service: s3, action: GetObject}";
            return Err(node.problem("an action has no service before it").help(help));
        }
        if is_s3_alone && !action.contains('*') && !known.iter().any(|name| name == action) {
            let help = closest(action, known.iter().map(String::as_str))
                .map_or("use the operation's name in S3's API".into(), |name| format!("did you mean `{name}`?"));
            return Err(node.problem("`aws` rules know no such S3 action").help(help));
        }
    }
    Ok(())
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the AWS action {}", self.action)?;
        for (what, names) in [("of the service", &self.service), ("in", &self.region), ("on the bucket", &self.bucket)]
        {
            if !names.is_any() {
                write!(f, " {what} {names}")?;
            }
        }
        for (index, key) in self.keys.iter().enumerate() {
            write!(f, " {} {key}", if index == 0 { "with the key" } else { "or" })?;
        }
        Ok(())
    }
}
