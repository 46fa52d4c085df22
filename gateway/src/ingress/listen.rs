//! Accepts one listener's connections. Beyond the sandbox's limit they wait in the kernel's queue.

use std::{io, net, sync::Arc, time::Duration};

use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

use crate::{Error, sandbox::Shared};

/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);
/// The queued connections that a drain still takes up.
const MAX_QUEUED: usize = 4096;

pub(crate) fn listen<Serving: Future<Output = ()> + Send + 'static>(
    sandbox: &Arc<Shared>,
    listener: net::TcpListener,
    serve: impl Fn(Arc<Shared>, TcpStream) -> Serving + Send + Sync + 'static,
) -> Result<(), Error> {
    let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
    sandbox.spawn(accept(sandbox.clone(), listener.map_err(Error::io("serve a listener"))?, serve));
    Ok(())
}

async fn accept<Serving: Future<Output = ()> + Send + 'static>(
    sandbox: Arc<Shared>,
    listener: TcpListener,
    serve: impl Fn(Arc<Shared>, TcpStream) -> Serving,
) {
    let start = |tcp: TcpStream, place| {
        // This fails only on a connection that is gone already, and that is still worth a record.
        tcp.set_nodelay(true).ok();
        let serving = Box::pin(serve(sandbox.clone(), tcp));
        sandbox.spawn(async move {
            serving.await;
            drop(place);
        });
    };
    while let Some(accepted) = sandbox.draining.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, _)) => {
                let place = sandbox.draining.run_until_cancelled(sandbox.connections.clone().acquire_owned()).await;
                start(tcp, place);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(_) => sleep(BACK_OFF).await,
        }
    }
    // A command may connect and exit at once. That attempt belongs in the log too.
    let queued = || {
        let (socket, _) = SockRef::from(&listener).accept().ok()?;
        socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into())).ok()
    };
    std::iter::from_fn(queued).take(MAX_QUEUED).for_each(|tcp| start(tcp, None));
}
