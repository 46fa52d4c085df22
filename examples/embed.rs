//! The gateway inside a program of your own: no daemon, no admin socket, and nothing stored but the CA and the log.
//!
//! ```sh
//! echo "version: 1" >gateway.yaml
//! cargo run --example embed -- gateway.yaml /tmp/embed-state https://example.com/
//! ```
//!
//! curl stands in for the sandbox. It gets the URL, and is refused once the grant is tightened. A proxy fences nothing,
//! so a real runtime must leave its sandbox no other way out.

use std::{env, error::Error, fs, net::TcpListener, path::Path};

use http::{Method, Uri};
use serde_json::{Value, json};
use tokio::process::Command;
use tollkeep_gateway::{Gateway, Server, StateDir, config::Config};
use tollkeep_matchers::Grant;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [config, state, url] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: embed CONFIG STATE-DIR URL".into());
    };
    let (config, state) = (Config::load(Path::new(config))?, StateDir::open(Path::new(state))?);
    let gateway = Gateway::start(&state, &config, &state.path().join("audit.jsonl")).await?;
    let server = Server::embedded(gateway, None)?;

    let host = url.parse::<Uri>()?.host().ok_or("the URL needs a host")?.to_owned();
    let sandbox = server.sandbox("job", grant(&json!([{"host": host, "methods": ["GET"]}]))?).await?;
    // Whatever arrives on this socket is the sandbox.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = format!("http://{}", listener.local_addr()?);
    sandbox.attach_proxy(listener)?;

    // The admin API answers inside the process too.
    let (_, inside) = server.call(Method::GET, "/v1/sandboxes/job/env", &Value::Null).await;
    let ca = state.path().join("sandbox-ca.pem");
    fs::write(&ca, inside.get("ca").and_then(Value::as_str).ok_or("the gateway gave no CA")?)?;
    let mut curl = Command::new("curl");
    curl.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).envs(sandbox.variables());
    curl.args(["-sS", "-o", "/dev/null", "-w", "%{http_code}\n", "--proxy", &proxy, "--url", url, "--cacert"]).arg(ca);

    curl.status().await?;
    server.update("job", grant(&json!([]))?).await?;
    curl.status().await?;
    server.revoke("job").await?;
    server.drain(None).await;
    Ok(())
}

fn grant(allow: &Value) -> Result<Grant, Box<dyn Error>> {
    Ok(Grant::parse("grant", json!({"ttl": "10m", "allow": allow}).to_string().as_bytes())?)
}
