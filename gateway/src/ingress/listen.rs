//! Accepts one listener's connections. Beyond the sandbox's limit they wait in the kernel's queue.

use std::{
    future::poll_fn,
    io, net,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

use crate::{Error, sandbox::Shared};

/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);
/// The most queued connections that are taken in one go. No backlog of ours is longer.
const MAX_QUEUED: usize = 16_384;

pub(crate) trait Listener: Send + Sync + Sized + 'static {
    type Connection: Send;

    fn poll_next(&self, cx: &mut Context<'_>) -> Poll<io::Result<Self::Connection>>;

    /// A connection that is waiting right now.
    fn queued(&self) -> Option<Self::Connection>;

    fn queue(&self) -> impl Iterator<Item = Self::Connection> {
        std::iter::from_fn(|| self.queued()).take(MAX_QUEUED)
    }

    fn next(&self) -> impl Future<Output = Self::Connection> + Send {
        async {
            loop {
                match poll_fn(|cx| self.poll_next(cx)).await {
                    Ok(connection) => return connection,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(_) => Box::pin(sleep(BACK_OFF)).await,
                }
            }
        }
    }
}

pub(crate) fn listen<Serving: Future<Output = ()> + Send + 'static>(
    sandbox: &Arc<Shared>,
    listener: net::TcpListener,
    serve: impl Fn(Arc<Shared>, TcpStream) -> Serving + Send + Sync + 'static,
) -> Result<(), Error> {
    let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
    sandbox.spawn(accept(sandbox.clone(), listener.map_err(Error::io("serve a listener"))?, serve));
    Ok(())
}

pub(crate) async fn accept<L: Listener, Serving: Future<Output = ()> + Send + 'static>(
    sandbox: Arc<Shared>,
    listener: L,
    serve: impl Fn(Arc<Shared>, L::Connection) -> Serving,
) {
    let start = |connection, place| {
        let serving = Box::pin(serve(sandbox.clone(), connection));
        sandbox.spawn(async move {
            serving.await;
            drop(place);
        });
    };
    while let Some(connection) = sandbox.draining.run_until_cancelled(listener.next()).await {
        let place = sandbox.draining.run_until_cancelled(Box::pin(sandbox.quota.place())).await;
        start(connection, place);
    }
    // A command may connect and exit at once. That attempt belongs in the log too.
    listener.queue().for_each(|connection| start(connection, None));
}
