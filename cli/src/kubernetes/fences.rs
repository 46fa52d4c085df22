//! How a node's gateway attaches to pods. The CNI plugin builds each fence, so the gateway only listens in it.

use std::{io, net::SocketAddr, os::fd::BorrowedFd, path::Path};

use tollkeep_gateway::attach::{Captured, Namespace, Platform};
use tollkeep_sidecar::Netns;

pub(crate) struct Fences;

impl Platform for Fences {
    fn original_destination(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketAddr>> {
        tollkeep_sidecar::original_destination(socket)
    }

    fn namespace(&self, path: &Path) -> io::Result<Box<dyn Namespace>> {
        match Netns::open(path) {
            Ok(fence) => Ok(Box::new(Opened(fence))),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    io::Error::new(error.kind(), "the gateway's container must run as root, with CAP_SYS_ADMIN.")
                }
                io::ErrorKind::InvalidInput => io::Error::new(
                    error.kind(),
                    "no fence shows there. Mount its folder with `mountPropagation: HostToContainer`.",
                ),
                _ => error,
            }),
        }
    }
}

struct Opened(Netns);

impl Namespace for Opened {
    fn identity(&self) -> String {
        self.0.identity().into()
    }

    fn capture(self: Box<Self>) -> io::Result<Captured> {
        self.0.listen_at_fence().map(|sockets| Captured { listeners: sockets.captured, dns: sockets.dns })
    }
}
