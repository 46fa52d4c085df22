//! `aws:`: the keys that requests are signed with. They are given, found by the SDK's default chain, or a role's.

use std::{fmt, sync::Arc};

use crate::{Context, FetchError, Fetched, Fetching, Location, Source, Value, cache::life::Span, location::Material};

/// AWS credentials. Their [`Value`] is the secret access key, with the rest as its parts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AwsKeys {
    /// `None` asks the default provider chain.
    pub given: Option<GivenAwsKeys>,
    /// If there is one, the keys only assume it, and each sandbox gets a session of its own.
    pub role: Option<AwsRole>,
    /// Hosts outside AWS's own names, each with the service that it plays. `*.HOST` has a bucket in its first label.
    pub endpoints: Vec<(String, String)>,
}

/// Where each piece of a set of keys is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields have AWS's own names")]
pub struct GivenAwsKeys {
    pub access_key_id: Location,
    pub secret_access_key: Location,
    pub session_token: Option<Location>,
}

/// What STS is asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AwsRole {
    /// The role's ARN.
    pub arn: String,
    /// What the role's trust policy expects as `sts:ExternalId`.
    pub external_id: Option<String>,
    /// A session policy in JSON, which narrows what the role may do.
    pub policy: Option<String>,
}

impl AwsKeys {
    /// The name of the value's part that holds the access key's id.
    pub const KEY_ID: &str = "access_key_id";
    /// The name of the part that temporary credentials add.
    pub const SESSION_TOKEN: &str = "session_token";

    /// Whether this build can get them. Only given keys need no SDK.
    pub fn is_supported(&self) -> bool {
        cfg!(feature = "aws") || (self.given.is_some() && self.role.is_none())
    }

    pub(crate) fn open(&self, context: &Arc<Context>, sandbox: Option<&str>) -> Box<dyn Source> {
        Box::new(Keys { keys: self.clone(), context: context.clone(), sandbox: sandbox.map(Into::into) })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.given.is_some() && self.role.is_none() && self.locations().into_iter().all(Location::is_local)
    }

    pub(crate) fn locations(&self) -> Vec<&Location> {
        let Some(GivenAwsKeys { access_key_id, secret_access_key, session_token }) = &self.given else {
            return Vec::new();
        };
        [access_key_id, secret_access_key].into_iter().chain(session_token).collect()
    }
}

impl fmt::Display for AwsKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.role, &self.given) {
            (Some(role), _) => write!(f, "the AWS role {}", role.arn),
            (None, Some(given)) => write!(f, "AWS keys from {} and {}", given.access_key_id, given.secret_access_key),
            (None, None) => f.write_str("AWS's default provider chain"),
        }
    }
}

#[cfg_attr(not(feature = "aws"), expect(dead_code, reason = "only a role's session is named after the sandbox"))]
struct Keys {
    keys: AwsKeys,
    context: Arc<Context>,
    sandbox: Option<String>,
}

impl Source for Keys {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async {
            let given = match &self.keys.given {
                Some(given) => Some(given.read(&self.context).await?),
                None => None,
            };
            match (given, &self.keys.role) {
                (Some((value, span)), None) => Ok(Fetched::spanning(value, span)),
                #[cfg(feature = "aws")]
                (None, None) => super::session::from_default_chain(&self.context).await,
                #[cfg(feature = "aws")]
                (given, Some(role)) => {
                    let given = given.as_ref().map(|(value, _)| value);
                    super::session::assume(role, given, self.sandbox.as_deref(), &self.context).await
                }
                #[cfg(not(feature = "aws"))]
                _ => Err(FetchError::Refused("this build has no AWS SDK".into())),
            }
        })
    }
}

impl GivenAwsKeys {
    /// The keys, and how long their pieces may be used.
    async fn read(&self, context: &Context) -> Result<(Value, Span), FetchError> {
        let (id, key) = (self.access_key_id.read(context).await?, self.secret_access_key.read(context).await?);
        let token = match &self.session_token {
            Some(location) => Some(location.read(context).await?),
            None => None,
        };
        let span = Material::span_of([&id, &key].into_iter().chain(&token));
        Ok((value_of(&id.bytes, &key.bytes, token.as_ref().map(|token| token.bytes.as_slice()))?, span))
    }
}

pub(super) fn value_of(id: &[u8], key: &[u8], token: Option<&[u8]>) -> Result<Value, FetchError> {
    let value = Value::new(key)?.with_part(AwsKeys::KEY_ID, Value::new(id)?);
    Ok(match token {
        Some(token) => value.with_part(AwsKeys::SESSION_TOKEN, Value::new(token)?),
        None => value,
    })
}
