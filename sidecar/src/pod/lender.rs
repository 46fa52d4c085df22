//! Making a socket in a fence takes `CAP_SYS_ADMIN`, which the process that reads hostile traffic should not have. So
//! another process makes the listeners, and hands them over.
//!
//! The gateway names a fence and gets its identity. If it then says so, it gets the number of address families, and a
//! listener and a DNS socket for each. Both processes are of one release.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{PodFence, service};
use crate::channel::Channel;
use crate::{Netns, Sockets};

const SOCKET: &str = "fences.sock";
/// Neither side waits for anything but the kernel.
const PATIENCE: Duration = Duration::from_secs(10);
const WORKERS: usize = 4;

/// Makes listeners in the fences of `run_folder`, from threads that last as long as the process.
pub fn lend_listeners(run_folder: &Path) -> io::Result<()> {
    let folder = run_folder.to_owned();
    service::serve(run_folder, SOCKET, WORKERS, PATIENCE, move |stream| lend(&stream.into(), &folder))
}

fn lend(channel: &Channel, run_folder: &Path) -> io::Result<()> {
    let name = channel.receive::<OsString>()?;
    let name = Path::new(&name).file_name().unwrap_or_default().to_string_lossy();
    let fence = Netns::open(PodFence::at(run_folder, &name).path());
    channel.send(&fence.as_ref().map(Netns::identity).map_err(explain))?;
    channel.receive::<()>()?;
    let sockets = fence?.listen_at_fence();
    channel.send(&sockets.as_ref().map(|sockets| sockets.captured.len()).map_err(ToString::to_string))?;
    let Sockets { captured, dns, .. } = sockets?;
    let mut each = captured.iter().zip(&dns).flat_map(|(listener, dns)| [listener.as_fd(), dns.as_fd()]);
    each.try_for_each(|socket| channel.send_descriptor(Some(socket)))
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::PermissionDenied => "the installer must run as root, with SYS_ADMIN.".into(),
        ErrorKind::InvalidInput => {
            "no fence shows there. The installer needs `mountPropagation: HostToContainer`.".into()
        }
        ErrorKind::NotFound => "the fence is gone.".into(),
        _ => error.to_string(),
    }
}

/// A fence that the lender holds open for the gateway.
pub struct LentFence {
    channel: Channel,
    identity: String,
}

impl LentFence {
    /// Succeeds if a lender serves `run_folder`.
    pub fn find_lender(run_folder: &Path) -> io::Result<()> {
        service::connect(run_folder, SOCKET, PATIENCE).map(drop)
    }

    /// Opens the fence that is pinned at `path`, and changes nothing in it.
    pub fn open(run_folder: &Path, path: &Path) -> io::Result<LentFence> {
        let absent = |error| io::Error::other(format!("{error}. Is the node's installer running?"));
        let channel = Channel::from(service::connect(run_folder, SOCKET, PATIENCE).map_err(absent)?);
        channel.send(&path.as_os_str())?;
        Ok(LentFence { identity: outcome(&channel)?, channel })
    }

    /// See [`Netns::identity`].
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Gets the sockets at which the pod's traffic arrives.
    pub fn listen(self) -> io::Result<Sockets> {
        self.channel.send(&())?;
        let mut sockets = Sockets::default();
        for _family in 0..outcome::<u8>(&self.channel)? {
            sockets.captured.push(self.channel.receive_descriptor()?.into());
            sockets.dns.push(self.channel.receive_descriptor()?.into());
        }
        // The lender closes its copies before it hangs up, so from here on, closing ours frees the port.
        self.channel.receive_bytes().ok();
        Ok(sockets)
    }
}

fn outcome<T: DeserializeOwned>(channel: &Channel) -> io::Result<T> {
    channel.receive::<Result<T, String>>()?.map_err(io::Error::other)
}
