//! `tollkeep sandbox env`.

use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use http::{Method, Uri};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tollkeep_gateway::{Gateway, Server, config::Config};

use super::args::Named;
use crate::{
    admin::{Client, Unreachable},
    keeper::Purpose,
    serve,
    setup::{self, Failure, StateArgs},
};

/// How long a gateway that has begun to start has to open its socket.
const START: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Asks the gateway. With `config`, there need not be one yet.
pub(super) async fn fetch(
    client: &Client,
    sandbox: &Named,
    config: Option<&Path>,
    state: &StateArgs,
) -> Result<Value, Failure> {
    let deadline = Instant::now() + START;
    let mut answer = loop {
        match client.call(Method::GET, &sandbox.target(&["env"]), None).await {
            Err(failure) if failure.is::<Unreachable>() && config.is_some() && Instant::now() < deadline => {}
            answer => break answer?,
        }
        match config {
            Some(path) if let Some(environment) = provision(path, &sandbox.name, state).await? => break environment,
            _ => sleep(POLL).await,
        }
    };
    if let Some(variables) = answer.get_mut("variables") {
        let mut known = serde_json::from_value(variables.take())?;
        crate::git::number_after_ours(&mut known);
        if matches!(client, Client::Socket(_)) {
            add_java_proxy(&mut known)?;
        }
        *variables = json!(known);
    }
    Ok(answer)
}

pub(super) fn lines(answer: &Value) -> String {
    let variables = answer.get("variables").and_then(Value::as_object).into_iter().flatten();
    variables.map(|(name, value)| format!("{name}={}\n", value.as_str().unwrap_or_default())).collect()
}

/// `None` if a gateway has the state directory after all.
async fn provision(config: &Path, name: &str, state: &StateArgs) -> Result<Option<Value>, Failure> {
    let state = state.open(Purpose::Visit)?;
    if state.is_claimed()? {
        return Ok(None);
    }
    tollkeep_sidecar::protect_process()?;
    let config = Config::load(config)?;
    let gateway = Gateway::start(&state, &config, &serve::log_of(&config, &state)).await?;
    let trust = setup::write_trust(&gateway, &state)?;
    Ok(Server::provision(gateway, &config, name, trust).await?.map(|environment| json!(environment)))
}

/// Java ignores the proxy variables. Its options go in a file beside the trust files, since a value with spaces would
/// break `env $(...)`.
fn add_java_proxy(variables: &mut BTreeMap<String, String>) -> io::Result<()> {
    let proxy = variables.get("HTTPS_PROXY").and_then(|url| url.parse::<Uri>().ok());
    let at = proxy.as_ref().and_then(|proxy| Some((proxy.host()?.trim_matches(['[', ']']), proxy.port_u16()?)));
    let (Some((host, port)), Some(bundle)) = (at, variables.get("SSL_CERT_FILE")) else { return Ok(()) };
    let options = ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost={host}\n-D{scheme}.proxyPort={port}\n"));
    let file = Path::new(bundle).with_file_name(format!("java-proxy-{host}-{port}"));
    if fs::read_to_string(&file).ok() != Some(options.concat()) {
        fs::write(&file, options.concat())?;
    }
    variables.insert("JDK_JAVA_OPTIONS".into(), format!("@{}", file.display()));
    Ok(())
}
