//! How a node's gateway attaches to pods. The CNI plugin builds each fence, and the installer makes the listeners in it.

use std::{
    io,
    net::SocketAddr,
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tollkeep_gateway::attach::{Captured, Namespace, Platform};
use tollkeep_sidecar::pod::LentFence;

use crate::setup::Failure;

/// The installer's container starts just after ours, from the same image.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(50);

pub(super) struct Fences {
    run_folder: PathBuf,
}

impl Fences {
    /// Waits for the installer, without which no stored pod could be taken up again.
    pub(super) async fn in_folder(run_folder: &Path) -> Result<Fences, Failure> {
        let started = Instant::now();
        while let Err(error) = LentFence::find_lender(run_folder) {
            if started.elapsed() > PATIENCE {
                return Err(format!("{error}. Run `tollkeep kubernetes install-cni` beside the gateway.").into());
            }
            tokio::time::sleep(RETRY).await;
        }
        Ok(Fences { run_folder: run_folder.into() })
    }
}

impl Platform for Fences {
    fn original_destination(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketAddr>> {
        tollkeep_sidecar::original_destination(socket)
    }

    fn namespace(&self, path: &Path) -> io::Result<Box<dyn Namespace>> {
        Ok(Box::new(Opened(LentFence::open(&self.run_folder, path)?)))
    }
}

struct Opened(LentFence);

impl Namespace for Opened {
    fn identity(&self) -> String {
        self.0.identity().into()
    }

    fn capture(self: Box<Self>) -> io::Result<Captured> {
        self.0.listen().map(|sockets| Captured { listeners: sockets.captured, dns: sockets.dns })
    }
}
