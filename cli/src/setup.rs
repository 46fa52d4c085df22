//! What the commands share: a runtime, the state directory, trust files and a voice.

use std::{
    fmt::Display,
    io::{self, Write},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    thread,
};

use tokio::runtime::{Builder, Runtime};
use tollkeep_gateway::{Gateway, StateDir};
use tollkeep_sidecar::Trust;

/// The status for a failure of Tollkeep's own, as `env` and `docker run` have it.
pub(crate) const FAILED: u8 = 125;

/// Any failure of a command, worded for its user.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(clap::Args)]
pub(crate) struct StateArgs {
    /// The folder for the CA, placeholders and default logs [default: ~/.local/state/tollkeep]
    #[arg(long, global = true, env = "TOLLKEEP_STATE_DIR", value_name = "DIR", hide_env_values = true)]
    state_dir: Option<PathBuf>,
}

impl StateArgs {
    pub(crate) fn open(&self) -> Result<StateDir, tollkeep_gateway::Error> {
        StateDir::open(&self.path()?)
    }

    pub(crate) fn path(&self) -> Result<PathBuf, tollkeep_gateway::Error> {
        self.state_dir.clone().map_or_else(StateDir::default_path, Ok)
    }
}

/// A worker for each core, up to `most`.
pub(crate) fn runtime(most: usize) -> io::Result<Runtime> {
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Builder::new_multi_thread().worker_threads(cores.min(most)).enable_all().build()
}

/// Runs a command that asks a gateway something and prints the answer.
pub(crate) fn ask(command: impl Future<Output = Result<(), Failure>>) -> ExitCode {
    match runtime(1).map_err(Failure::from).and_then(|runtime| runtime.block_on(command)) {
        Err(failure) if !is_broken_pipe(&failure) => {
            say(failure);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of the output has gone, as with `| head`.
pub(crate) fn is_broken_pipe(failure: &Failure) -> bool {
    failure.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

pub(crate) fn trust(gateway: &Gateway) -> Trust {
    Trust::overlapping(&gateway.cas(), &gateway.upstream_roots())
}

/// Returns the variables that name the files.
pub(crate) fn write_trust(gateway: &Gateway, state: &StateDir) -> Result<Vec<(String, String)>, Failure> {
    let folder = state.path().join("trust");
    Ok(trust(gateway).write(&folder).map_err(|error| format!("cannot write to {}: {error}", folder.display()))?)
}

/// One message on standard error. A gateway carries on even if nobody is listening.
pub(crate) fn say(message: impl Display) {
    io::stderr().write_all(format!("tollkeep: {}\n", message.to_string().trim_end()).as_bytes()).ok();
}
