//! Joins the gateway's attachments to the sidecar's capture.

pub(crate) struct Native;

#[cfg(not(target_os = "linux"))]
impl tollkeep_gateway::attach::Platform for Native {}

#[cfg(target_os = "linux")]
mod linux {
    use std::{io, net::SocketAddr, os::fd::BorrowedFd, path::Path};

    use tollkeep_gateway::attach::{Captured, Namespace, Platform};
    use tollkeep_sidecar::Netns;

    use super::Native;

    impl Platform for Native {
        fn original_destination(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketAddr>> {
            tollkeep_sidecar::original_destination(socket)
        }

        fn namespace(&self, path: &Path) -> io::Result<Box<dyn Namespace>> {
            Ok(Box::new(Opened(Netns::open(path)?)))
        }
    }

    struct Opened(Netns);

    impl Namespace for Opened {
        fn identity(&self) -> String {
            self.0.identity().into()
        }

        fn capture(self: Box<Self>) -> io::Result<Captured> {
            self.0.capture().map(|sockets| Captured { listeners: sockets.captured, dns: sockets.dns })
        }
    }
}
