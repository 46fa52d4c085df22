//! The Unix socket to which a VMM connects its guest's vsock streams.
//!
//! Its folder may belong to a jailed VMM, which can put anything at the socket's name at any moment. So the folder is
//! opened once, no link at that name is followed, and the socket listens only when its owner and mode are right.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    task::{Context, Poll},
    time::UNIX_EPOCH,
};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, statat, unlinkat};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::{
    net::{UnixListener, UnixStream},
    runtime::Handle,
};

use super::{
    Owner,
    sockets::{BACKLOG, Owned},
};
use crate::ingress::Listener;

/// Only the owner can connect.
const DEFAULT_MODE: u32 = 0o600;
/// The longest name that fits a socket's address after `/proc/self/fd/N/`, whatever N is.
const MAX_NAME_BYTES: usize = 80;

/// A name in an open folder.
pub(super) struct Site {
    folder: File,
    name: OsString,
    path: PathBuf,
}

/// A socket that listens. Dropping it removes its file.
pub(super) struct Bound {
    // First, since the listener keeps the file's inode number from being used again.
    _file: Made,
    pub(super) listener: Owned<UnixListener>,
}

/// The file of a socket. The folder is not held open, which would keep a jail from being unmounted.
struct Made {
    path: PathBuf,
    stat: Stat,
}

impl Site {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let is_last = |name: &&OsStr| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
        let (Some(folder), Some(name)) = (path.parent(), path.file_name().filter(is_last)) else {
            return Err(refusal("it names a folder. Give the socket's own path."));
        };
        if name.len() > MAX_NAME_BYTES {
            return Err(refusal(format!("its last part is longer than {MAX_NAME_BYTES} bytes. Shorten it.")));
        }
        let folder = rustix::fs::open(Path::new(".").join(folder), os::FOLDER | OFlags::CLOEXEC, Mode::empty());
        let folder = folder.map_err(advise("Make its folder first, where the gateway can write"))?;
        Ok(Self { folder: folder.into(), name: name.into(), path: path.into() })
    }

    /// The same for every path that leads here, and another once the folder has been made anew.
    pub(super) fn identity(&self) -> io::Result<String> {
        let folder = self.folder.metadata()?;
        let made = folder.created().ok().and_then(|made| made.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Ok(format!("{}/{}/{}/{:?}", folder.dev(), folder.ino(), made.as_nanos(), self.name))
    }

    pub(super) fn listen(self, owner: Option<Owner>, mode: Option<u32>) -> io::Result<Bound> {
        let mode = Some(mode.unwrap_or(DEFAULT_MODE)).filter(|mode| mode & !0o777 == 0);
        let mode = Mode::from_raw_mode(mode.ok_or_else(|| refusal("a mode is at most 0777."))? as _);
        Handle::try_current().map_err(io::Error::other)?;
        self.remove_stale()?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        os::bind(&socket, &self).map_err(advise("Choose a folder where the gateway can write"))?;
        let entry = os::Entry::open(&self)?;
        if !entry.is_new_socket() {
            return Err(refusal("another program replaced the socket as it was made. Stop that program."));
        }
        let file = Made { path: self.path.clone(), stat: entry.stat };
        entry.set_mode(mode)?;
        if let Some(owner) = owner {
            entry.set_owner(owner).map_err(advise("To give a socket away, the gateway needs root or CAP_CHOWN"))?;
        }
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        Ok(Bound { _file: file, listener: Owned::new(UnixListener::from_std(OwnedFd::from(socket).into())?) })
    }

    /// Removes a socket on which nothing listens, as a gateway that was killed leaves behind.
    fn remove_stale(&self) -> io::Result<()> {
        let entry = match os::Entry::open(self) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entry => entry?,
        };
        if !is_socket(&entry.stat) {
            return Err(refusal("something other than a socket is there. Remove it, or choose another path."));
        }
        let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        probe.set_nonblocking(true)?;
        match probe.connect(&entry.address()?) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => self.remove(&entry.stat),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(refusal("another user's socket is there. Remove it, or choose another path."))
            }
            _ => Err(refusal("another program listens there. For Firecracker, give `<uds_path>_7411`.")),
        }
    }

    fn stat(&self) -> io::Result<Stat> {
        Ok(statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Leaves alone whatever has taken the place of `file`.
    fn remove(&self, file: &Stat) -> io::Result<()> {
        let present = self.stat()?;
        if (present.st_dev, present.st_ino) == (file.st_dev, file.st_ino) {
            unlinkat(&self.folder, &self.name, AtFlags::empty())?;
        }
        Ok(())
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        // The runtime may have removed the whole jail. A file that stays is stale, and harmless.
        Site::open(&self.path).and_then(|site| site.remove(&self.stat)).ok();
    }
}

impl Listener for UnixListener {
    type Connection = UnixStream;

    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<io::Result<UnixStream>> {
        self.poll_accept(cx).map_ok(|(stream, _)| stream)
    }

    fn queued(&self) -> Option<UnixStream> {
        let (socket, _) = SockRef::from(self).accept().ok()?;
        socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(OwnedFd::from(socket).into())).ok()
    }
}

fn is_socket(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Socket
}

fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, text.into())
}

fn advise<E: Into<io::Error>>(remedy: &str) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{error}. {remedy}."))
    }
}

/// Through `/proc`, a descriptor stands for its file whatever happens to the name, and makes any path short.
#[cfg(target_os = "linux")]
mod os {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Gid, Uid, chmod, chownat, fchmod, fstat, openat};

    use super::*;

    pub(super) const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::PATH);

    /// A new socket's file takes this mode, which no socket in use has. With it we can still tell if it is stale.
    const NEW: Mode = Mode::WUSR;

    /// Whatever was at the name when this was opened, be it a link.
    pub(super) struct Entry {
        file: OwnedFd,
        pub(super) stat: Stat,
    }

    /// `tollkeep run` masks a socket by the name that it was bound to, so that is its real path where it can be. Were a
    /// folder above swapped just then, the open folder would lack the new file, and the socket would never listen.
    pub(super) fn bind(socket: &Socket, site: &Site) -> io::Result<()> {
        fchmod(socket, NEW)?;
        if real_address(site).is_some_and(|address| socket.bind(&address).is_ok()) {
            return Ok(());
        }
        socket.bind(&SockAddr::unix(path_of(&site.folder).join(&site.name))?)?;
        let message = format!(
            "{:?} cannot be bound by its real path, which is over 107 bytes long or out of the gateway's sight, so \
             `tollkeep run` will not mask it. Choose another path, or give its folder to each run's --hide",
            site.path
        );
        tollkeep_logging::warn("socket_warning", message);
        Ok(())
    }

    /// `None` if the path is too long, or does not lead to the open folder, as with one in another mount namespace.
    fn real_address(site: &Site) -> Option<SockAddr> {
        let folder = path_of(&site.folder).read_link().ok()?;
        let (named, open) = (folder.metadata().ok()?, site.folder.metadata().ok()?);
        let is_same = (named.dev(), named.ino()) == (open.dev(), open.ino());
        SockAddr::unix(folder.join(&site.name)).ok().filter(|_| is_same)
    }

    impl Entry {
        pub(super) fn open(site: &Site) -> io::Result<Self> {
            let file = openat(&site.folder, &site.name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, NEW)?;
            Ok(Self { stat: fstat(&file)?, file })
        }

        pub(super) fn is_new_socket(&self) -> bool {
            is_socket(&self.stat) && self.stat.st_nlink == 1 && NEW.contains(Mode::from_raw_mode(self.stat.st_mode))
        }

        pub(super) fn address(&self) -> io::Result<SockAddr> {
            SockAddr::unix(path_of(&self.file))
        }

        pub(super) fn set_mode(&self, mode: Mode) -> io::Result<()> {
            Ok(chmod(path_of(&self.file), mode)?)
        }

        pub(super) fn set_owner(&self, Owner { uid, gid }: Owner) -> io::Result<()> {
            let (uid, gid) = (Uid::from_raw_unchecked(uid), gid.map(Gid::from_raw_unchecked));
            Ok(chownat(&self.file, "", Some(uid), gid, AtFlags::EMPTY_PATH)?)
        }
    }

    fn path_of(file: &impl AsRawFd) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

/// Other systems have only the name, and calls that follow no link at it.
#[cfg(not(target_os = "linux"))]
mod os {
    use rustix::fs::{Gid, Uid, chmodat, chownat};

    use super::*;

    pub(super) const FOLDER: OFlags = OFlags::DIRECTORY;

    pub(super) struct Entry<'a> {
        site: &'a Site,
        pub(super) stat: Stat,
    }

    pub(super) fn bind(socket: &Socket, site: &Site) -> io::Result<()> {
        socket.bind(&address_of(site)?)
    }

    impl<'a> Entry<'a> {
        pub(super) fn open(site: &'a Site) -> io::Result<Self> {
            Ok(Self { stat: site.stat()?, site })
        }

        pub(super) fn is_new_socket(&self) -> bool {
            is_socket(&self.stat) && self.stat.st_nlink == 1
        }

        pub(super) fn address(&self) -> io::Result<SockAddr> {
            address_of(self.site)
        }

        pub(super) fn set_mode(&self, mode: Mode) -> io::Result<()> {
            Ok(chmodat(&self.site.folder, &self.site.name, mode, AtFlags::SYMLINK_NOFOLLOW)?)
        }

        pub(super) fn set_owner(&self, Owner { uid, gid }: Owner) -> io::Result<()> {
            let (uid, gid) = (Uid::from_raw_unchecked(uid), gid.map(Gid::from_raw_unchecked));
            Ok(chownat(&self.site.folder, &self.site.name, Some(uid), gid, AtFlags::SYMLINK_NOFOLLOW)?)
        }
    }

    fn address_of(site: &Site) -> io::Result<SockAddr> {
        SockAddr::unix(&site.path).map_err(|_| refusal("this system takes a socket's path up to 103 bytes long"))
    }
}
