//! The sidecar's end of the controller's feed.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header::IF_NONE_MATCH, request::Builder};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use serde_json::json;
use tokio::time::timeout;

use super::certificates;
use crate::{
    Error, Notice, abridged,
    inject::TOKEN_FILE,
    webhook::{CONTROLLER_NAME, NEWS_PATH, NOTICES_PATH, News, WAIT},
};

/// Short, since a Service's rules can lag behind its pods, and a new try then does better than a longer wait.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// For an answer, beyond the time for which the controller may hold it back.
const DEADLINE: Duration = Duration::from_secs(10);
/// The largest plan, with room for escapes, and the configuration.
const MAX_NEWS_BYTES: usize = 32 << 20;
const MAX_REASON_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct Link(Client);

impl Link {
    /// The client reads the token again as the kubelet replaces it, and uses no resolver or proxy.
    pub(super) fn new(address: SocketAddr, ca: &str) -> Result<Self, Error> {
        let failed = |cause: &dyn std::error::Error| Error(format!("cannot make a client for the controller: {cause}"));
        let mut config = kube::Config::new(format!("https://{address}").parse().map_err(|error| failed(&error))?);
        config.root_cert = Some(certificates(ca));
        config.tls_server_name = Some(CONTROLLER_NAME.into());
        config.auth_info.token_file = Some(TOKEN_FILE.into());
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_DEADLINE), false);
        Client::try_from(config).map(Self).map_err(|error| failed(&error))
    }

    /// `None` if nothing has changed since the news with that tag, for a while.
    pub(super) async fn news(&self, tag: &str) -> Result<Option<News>, String> {
        let body = self.call(Request::get(NEWS_PATH).header(IF_NONE_MATCH, tag), Vec::new(), WAIT + DEADLINE).await?;
        let unreadable = |error| format!("it is of another release, so replace the pod ({error})");
        (!body.is_empty()).then(|| serde_json::from_slice(&body).map_err(unreadable)).transpose()
    }

    pub(super) async fn tell(&self, notice: &Notice) -> Result<(), String> {
        self.call(Request::post(NOTICES_PATH), json!(notice).to_string().into(), DEADLINE).await.map(drop)
    }

    async fn call(&self, request: Builder, body: Vec<u8>, deadline: Duration) -> Result<Bytes, String> {
        let exchange = async {
            let (head, body) = self.0.send(request.body(body.into())?).await?.into_parts();
            let body = Limited::new(body, MAX_NEWS_BYTES).collect().await?.to_bytes();
            if head.status.is_success() || head.status == StatusCode::NOT_MODIFIED {
                return Ok(body);
            }
            Err(abridged(&String::from_utf8_lossy(&body), MAX_REASON_BYTES).into())
        };
        let outcome: Result<_, Box<dyn std::error::Error + Send + Sync>> =
            timeout(deadline, exchange).await.map_err(|_| "it does not answer")?;
        outcome.map_err(|error| error.to_string())
    }
}
