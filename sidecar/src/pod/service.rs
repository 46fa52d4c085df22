//! A socket in the run folder that only its owner can open.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::Step;

/// Keeps a lack of descriptors from becoming a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Gives each connection to `answer`, on one of `workers` threads that last as long as the process.
/// A read waits for `patience` at most.
pub(super) fn serve(
    run_folder: &Path,
    name: &str,
    workers: usize,
    patience: Duration,
    answer: impl Fn(UnixStream) -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    let path = run_folder.join(name);
    let listener = listen(run_folder, &path).step(format_args!("listening on {}", path.display()))?;
    let shared = Arc::new((listener, answer));
    for _ in 0..workers {
        let shared = shared.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            let (listener, answer) = &*shared;
            loop {
                match listener.accept() {
                    // A caller that went away has failed by itself.
                    Ok((stream, _)) => drop(stream.set_read_timeout(Some(patience)).and_then(|()| answer(stream))),
                    Err(_) => thread::sleep(ACCEPT_PAUSE),
                }
            }
        })?;
    }
    Ok(())
}

fn listen(run_folder: &Path, path: &Path) -> io::Result<UnixListener> {
    DirBuilder::new().recursive(true).mode(0o700).create(run_folder)?;
    let fresh = path.with_extension("new");
    fs::remove_file(&fresh).ok();
    // Nobody can connect before `listen`, and by then only the owner may.
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(&fresh)?)?;
    fs::set_permissions(&fresh, Permissions::from_mode(0o600))?;
    socket.listen(crate::net::BACKLOG)?;
    fs::rename(&fresh, path).map(|()| socket.into())
}

/// Neither this nor any read or write waits longer than `patience`.
pub(super) fn connect(run_folder: &Path, name: &str, patience: Duration) -> io::Result<UnixStream> {
    let (path, socket) = (run_folder.join(name), Socket::new(Domain::UNIX, Type::STREAM, None)?);
    socket.set_write_timeout(Some(patience))?;
    socket.set_read_timeout(Some(patience))?;
    SockAddr::unix(&path).and_then(|address| socket.connect(&address)).step(path.display())?;
    Ok(socket.into())
}
