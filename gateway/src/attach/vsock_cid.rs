//! The one AF_VSOCK listener that all vhost-vsock guests share. The kernel vouches for each peer's CID.
//!
//! It is open only while some CID has a line. It never waits for a sandbox, so none can hold up another.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::{runtime::Handle, sync::mpsc, task::AbortHandle, time::sleep};
use tokio_vsock::{VMADDR_CID_ANY, VsockListener, VsockStream};
use tollkeep_guest_protocol::PORT;

use super::sockets::BACKLOG;
use crate::ingress::Listener;

/// The streams of one guest that wait for a place among its connections. Each holds a descriptor. More are closed.
const MAX_WAITING: usize = 1024;
/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Clones share the listener. A stream is accepted and put on its line in one step, under the lock.
#[derive(Clone, Default)]
pub(super) struct Switchboard(Arc<Mutex<Option<Open>>>);

struct Open {
    listener: VsockListener,
    lines: HashMap<u32, mpsc::Sender<VsockStream>>,
    task: AbortHandle,
}

/// The streams of one CID, until this is dropped.
pub(super) struct Line {
    cid: u32,
    waiting: Mutex<mpsc::Receiver<VsockStream>>,
    switchboard: Switchboard,
}

impl Switchboard {
    /// The caller makes sure that `cid` has no line yet.
    pub(super) fn line(&self, cid: u32) -> io::Result<Line> {
        let mut state = self.0.lock();
        let open = match &mut *state {
            Some(open) => open,
            closed => {
                let runtime = Handle::try_current().map_err(io::Error::other)?;
                let listener = listen()?;
                let task = runtime.spawn(self.clone().accept()).abort_handle();
                closed.insert(Open { listener, lines: HashMap::new(), task })
            }
        };
        // What the kernel still has queued may come from the last VM that had this CID.
        let queued = std::iter::from_fn(|| SockRef::from(&open.listener).accept().ok());
        for (socket, peer) in queued.take(BACKLOG as usize + 1) {
            if let (Ok(stream), Some((from, _))) =
                (VsockStream::new(OwnedFd::from(socket).into()), peer.as_vsock_address())
            {
                open.dispatch(stream, from);
            }
        }
        let (sender, waiting) = mpsc::channel(MAX_WAITING);
        open.lines.insert(cid, sender);
        Ok(Line { cid, waiting: waiting.into(), switchboard: self.clone() })
    }

    async fn accept(self) {
        loop {
            if poll_fn(|cx| self.poll_dispatch(cx)).await.is_err() {
                sleep(BACK_OFF).await;
            }
        }
    }

    fn poll_dispatch(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(open) = &*self.0.lock() else { return Poll::Pending };
        let (stream, peer) = ready!(open.listener.poll_accept(cx))?;
        open.dispatch(stream, peer.cid());
        Poll::Ready(Ok(()))
    }
}

impl Open {
    /// A stream from an unknown CID is closed unread.
    fn dispatch(&self, stream: VsockStream, cid: u32) {
        self.lines.get(&cid).map(|line| line.try_send(stream));
    }
}

impl Listener for Line {
    type Connection = VsockStream;

    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<io::Result<VsockStream>> {
        self.waiting.lock().poll_recv(cx).map(|stream| stream.ok_or_else(|| io::ErrorKind::NotConnected.into()))
    }

    fn queued(&self) -> Option<VsockStream> {
        self.waiting.lock().try_recv().ok()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let was_last = |open: &mut Open| open.lines.remove(&self.cid).is_some() && open.lines.is_empty();
        let mut state = self.switchboard.0.lock();
        if let Some(open) = state.take_if(was_last) {
            open.task.abort();
        }
    }
}

/// Differs from one boot to the next, when any VM may have any CID.
pub(super) fn boot() -> io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

fn listen() -> io::Result<VsockListener> {
    let advise = |remedy| move |error: io::Error| io::Error::new(error.kind(), format!("{error}. {remedy}."));
    let socket = Socket::new(Domain::VSOCK, Type::STREAM, None).map_err(advise("Run `modprobe vhost_vsock`"))?;
    let bound = socket.bind(&SockAddr::vsock(VMADDR_CID_ANY, PORT));
    bound.map_err(advise("Only one gateway of a host can have vsock port 7411"))?;
    socket.listen(BACKLOG)?;
    Ok(OwnedFd::from(socket).into())
}
