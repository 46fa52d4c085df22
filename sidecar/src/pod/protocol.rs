//! What the CNI plugin asks of its node's gateway: one line of JSON each way, on a socket that only root can open.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::service;

/// The plugin and the gateway are upgraded moments apart, so a gateway must go on serving earlier versions.
const VERSION: u32 = 1;
const SOCKET: &str = "cni.sock";
/// Room for the ids of 10,000 pods.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// The plugin writes its request as soon as it has a namespace to name.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Calls served at once. Each may wait for the API server; further ones wait their turn.
const WORKERS: usize = 16;

/// A pod that is being started in node mode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// Its Kubernetes namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The runtime's id of the pod's sandbox. A pod whose sandbox is made again keeps its UID and gets a new id.
    pub container: String,
    /// The namespace to listen in, through a [`LentFence`](super::LentFence). The file's name is `container`.
    pub fence: PathBuf,
}

/// A node's gateway, as the plugin sees it. Each call has a thread to itself, and may block.
/// An error's text ends up in the pod's events.
pub trait Node: Send + Sync + 'static {
    /// Succeeds once the gateway listens in the pod's fence. Otherwise the pod does not start.
    fn add(&self, pod: &Pod) -> Result<(), String>;

    /// Forgets the pod that was added with this id, if any. A gateway that is down misses this call, so at its start
    /// it must forget each pod whose fence is gone.
    fn del(&self, container: &str) -> Result<(), String>;

    /// Succeeds if the gateway still listens for the pod that was added with this id.
    fn check(&self, container: &str) -> Result<(), String>;

    /// Forgets each pod whose id is not in `keep`.
    fn gc(&self, keep: &[String]) -> Result<(), String>;

    /// Succeeds if `add` can work.
    fn status(&self) -> Result<(), String>;
}

/// One call of a [`Node`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// [`Node::add`]
    Add(Pod),
    /// [`Node::del`]
    Del(String),
    /// [`Node::check`]
    Check(String),
    /// [`Node::gc`]
    Gc(Vec<String>),
    /// [`Node::status`]
    Status,
}

#[derive(Serialize, Deserialize)]
struct Request<C> {
    version: u32,
    call: C,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    error: Option<String>,
}

/// Answers the plugin on the socket in `run_folder`, from threads that last as long as the process.
pub fn serve(run_folder: &Path, node: Arc<dyn Node>) -> io::Result<()> {
    service::serve(run_folder, SOCKET, WORKERS, REQUEST_TIMEOUT, move |stream| answer(&stream, &*node))
}

fn answer(stream: &UnixStream, node: &dyn Node) -> io::Result<()> {
    let Request::<serde_json::Value> { version, call } = receive(stream)?;
    let outcome = match (version, serde_json::from_value(call)) {
        (VERSION, Ok(Call::Add(pod))) => node.add(&pod),
        (VERSION, Ok(Call::Del(container))) => node.del(&container),
        (VERSION, Ok(Call::Check(container))) => node.check(&container),
        (VERSION, Ok(Call::Gc(keep))) => node.gc(&keep),
        (VERSION, Ok(Call::Status)) => node.status(),
        (VERSION, Err(error)) => Err(format!("the plugin's request cannot be read: {error}")),
        _ => Err(format!("the plugin speaks version {version} and the gateway {VERSION}. Run one release of both.")),
    };
    send(stream, &Reply { error: outcome.err() })
}

/// The plugin's end of one call. Asking and hearing are apart, so that the plugin can work meanwhile.
pub struct Gateway(UnixStream);

impl Gateway {
    /// Connects to the gateway that serves `run_folder`. No later step waits longer than `patience`.
    pub fn connect(run_folder: &Path, patience: Duration) -> io::Result<Gateway> {
        service::connect(run_folder, SOCKET, patience).map(Gateway)
    }

    /// Makes the call.
    pub fn ask(&self, call: &Call) -> io::Result<()> {
        send(&self.0, &Request { version: VERSION, call })
    }

    /// Waits for what the [`Node`] returned.
    pub fn hear(self) -> io::Result<Result<(), String>> {
        receive(&self.0).map(|Reply { error }| error.map_or(Ok(()), Err))
    }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = Vec::new();
    match BufReader::new(stream.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line) {
        Ok(_) if line.ends_with(b"\n") => Ok(serde_json::from_slice(&line)?),
        Ok(_) => Err(io::Error::new(ErrorKind::UnexpectedEof, "no whole answer came")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            Err(io::Error::new(ErrorKind::TimedOut, "no answer came in time"))
        }
        Err(error) => Err(error),
    }
}
