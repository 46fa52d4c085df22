//! `http://tollkeep.internal/`, where a sandbox can read what its grant allows.

use http::{HeaderValue, Method, Response, header};
use serde_json::json;
use tollkeep_matchers::{Denial, Request};

use crate::policy::Policy;

pub(crate) const INTERNAL_HOST: &str = "tollkeep.internal";

pub(super) fn answer(request: &Request<'_>, policy: &Policy) -> Result<Response<String>, Denial> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) || request.path() != "/" {
        let action = format!("anything at {INTERNAL_HOST} but GET /");
        return Err(Denial::NoRule { action, nearest: None, redirected_by: None });
    }
    let accepts = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (grant, seconds_left) = (policy.grant.describe(), policy.time_left().map(|left| left.as_secs()));
    let variables = policy.bindings.granted_variables();
    let (content_type, body) = if accepts.contains("application/json") {
        (
            "application/json",
            format!("{:#}\n", json!({"grant": grant, "seconds_left": seconds_left, "variables": variables})),
        )
    } else {
        let mut text = format!("{}\n", grant.to_string().trim_end());
        text.extend(seconds_left.map(|seconds| format!("\nTime left: {seconds} seconds.\n")));
        text.extend(
            variables.iter().map(|(secret, variable)| format!("\nTo use the secret {secret}, send ${variable}.\n")),
        );
        ("text/plain; charset=utf-8", text)
    };
    let mut reply = Response::new(body);
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(reply)
}
