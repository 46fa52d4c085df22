//! `aws:`, the keys that a sandbox's requests are signed with.

use serde_json::{Value, json};
use tollkeep_matchers::{
    Host,
    document::{Fields, Node, Problem, schema},
};
use tollkeep_vault_adapters::{AwsKeys, AwsRole, GivenAwsKeys, Origin};

use crate::config::{loader::File, secrets::location};

const KEYS: &[&str] =
    &["access_key_id", "secret_access_key", "session_token", "role", "external_id", "policy", "endpoints"];
/// Keys of a secret that would put the secret access key itself into a request.
const SWAPPING: [&str; 2] = ["slots", "inject"];
/// STS's limit.
const MAX_POLICY_CHARACTERS: usize = 2048;

pub(super) fn read(node: &Node, file: &File) -> Result<Origin, Problem> {
    let fields = node.fields("`aws`", KEYS)?;
    let endpoints = fields.read("endpoints", |node| node.entries()?.iter().map(endpoint).collect())?;
    let keys = AwsKeys { given: given(fields, file)?, role: role(fields)?, endpoints: endpoints.unwrap_or_default() };
    if !keys.is_supported() {
        let problem = node.problem("this build has no AWS SDK, which roles and the default provider chain need");
        return Err(problem.help("give access_key_id and secret_access_key, or build Tollkeep with its `aws` feature"));
    }
    Ok(Origin::Aws(keys.into()))
}

/// `secret` holds the keys beside `aws`.
pub(in crate::config) fn refuse_slots(secret: Fields<'_>) -> Result<(), Problem> {
    let Some((key, node)) = SWAPPING.into_iter().find_map(|key| Some((key, secret.get(key)?))) else { return Ok(()) };
    Err(node
        .problem(format!("AWS keys sign a request and are never put into it, so they take no `{key}`"))
        .help("remove it"))
}

fn given(fields: Fields<'_>, file: &File) -> Result<Option<GivenAwsKeys>, Problem> {
    if ["access_key_id", "secret_access_key", "session_token"].iter().all(|key| fields.get(key).is_none()) {
        return Ok(None);
    }
    let read = |node| location(node, &file.folder);
    Ok(Some(GivenAwsKeys {
        access_key_id: read(fields.require("access_key_id", "env:AWS_ACCESS_KEY_ID")?)?,
        secret_access_key: read(fields.require("secret_access_key", "env:AWS_SECRET_ACCESS_KEY")?)?,
        session_token: fields.read("session_token", read)?,
    }))
}

fn role(fields: Fields<'_>) -> Result<Option<AwsRole>, Problem> {
    const EXAMPLE: &str = "arn:aws:iam::123456789012:role/agent";
    if ["role", "external_id", "policy"].iter().all(|key| fields.get(key).is_none()) {
        return Ok(None);
    }
    let node = fields.require("role", EXAMPLE)?;
    let arn = node.text()?;
    if !(arn.starts_with("arn:") && arn.contains(":role/") && arn.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(node.problem("this is not a role's ARN").help(format!("write it like {EXAMPLE}")));
    }
    let (external_id, policy) = (fields.read("external_id", external_id)?, fields.read("policy", policy)?);
    Ok(Some(AwsRole { arn: arn.into(), external_id, policy }))
}

fn external_id(node: &Node) -> Result<String, Problem> {
    let text = node.text()?;
    if (2..=1224).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_+=,.@:/-".contains(&b))
    {
        return Ok(text.into());
    }
    Err(node.problem("STS does not take this as an external id").help("use 2 to 1224 of A-Z a-z 0-9 _ + = , . @ : / -"))
}

fn policy(node: &Node) -> Result<String, Problem> {
    let document = if node.is_mapping() { Some(as_json(node)?) } else { serde_json::from_str(node.text()?).ok() };
    let text = document.filter(|document| document.get("Statement").is_some()).map(|document| document.to_string());
    let text = text.ok_or_else(|| {
        node.problem("this is not an IAM policy").help("write the document itself, with its Statement, in YAML or JSON")
    })?;
    if text.chars().count() > MAX_POLICY_CHARACTERS {
        let problem = node.problem(format!("STS takes no policy of more than {MAX_POLICY_CHARACTERS} characters"));
        return Err(problem.help("move some of it into the role's own policy"));
    }
    Ok(text)
}

/// IAM takes numbers and booleans as strings too.
fn as_json(node: &Node) -> Result<Value, Problem> {
    match node.items() {
        _ if node.is_mapping() => {
            node.entries()?.iter().map(|(key, value)| Ok((key.text()?, as_json(value)?))).collect()
        }
        [only] if std::ptr::eq(only, node) => Ok(node.text()?.into()),
        items => items.iter().map(as_json).collect(),
    }
}

fn endpoint((host, service): &(Node, Node)) -> Result<(String, String), Problem> {
    let text = host.text()?;
    let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
    let name = Host::parse(name).map_err(|_| {
        host.problem("this is not an endpoint's host").help("write HOST with no port, or \"*.HOST\" for buckets' names")
    })?;
    let signing_name = service.text()?;
    let is_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if signing_name.is_empty() || !signing_name.bytes().all(is_name) {
        return Err(service.problem("this is not a service's name").help("write it as in a credential scope, like s3"));
    }
    if !wildcard.is_empty() && signing_name != "s3" {
        return Err(host.problem("only s3 has buckets in host names").help("name the host exactly"));
    }
    Ok((format!("{wildcard}{name}"), signing_name.into()))
}

pub(in crate::config) fn schema() -> Value {
    let keys = [
        (
            "access_key_id",
            "Where the key's id is kept. Without it, the default provider chain is asked.",
            schema::text(),
        ),
        ("secret_access_key", "Where the secret access key is kept.", schema::text()),
        ("session_token", "Where the session token of temporary keys is kept.", schema::text()),
        ("role", "The ARN of a role to assume for each sandbox.", schema::text()),
        ("external_id", "The external id that the role asks for.", schema::text()),
        ("policy", "A session policy that narrows the role.", json!({"type": ["object", "string"]})),
        ("endpoints", "Hosts outside AWS's names, each with its service.", schema::entries(schema::text())),
    ];
    schema::fields(&[], keys)
}
