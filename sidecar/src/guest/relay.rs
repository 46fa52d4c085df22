//! Carries each captured connection and DNS query to the host, on a stream of its own.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, split};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tollkeep_guest_protocol::{Framed, Opening};

use super::{GuestPlan, Host, warn};
use crate::net::{self, original_destination};

/// With 1,000 connections and the set-up's streams, this stays within the 1,023 streams that Firecracker allows a VM.
const MAX_LOOKUPS: usize = 16;
/// A stub resolver has asked again by then.
const LOOKUP: Duration = Duration::from_secs(5);
/// Far more than one question and its options take.
const MAX_QUERY_BYTES: usize = 1500;
/// For each direction of a connection. A page of it costs memory only once it has been used.
const BUFFER_BYTES: usize = 32 * 1024;
/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Installs the routes and rules, and returns the sockets that they lead to.
pub(super) fn capture() -> io::Result<Vec<Socket>> {
    if let Ok(Some(link)) = net::way_out() {
        warn(format_args!("the link {link:?} may be a way round the gateway. Start the VM with no network card."));
    }
    let install = || {
        let sockets = net::route_everything()?.into_iter().map(|loopback| net::bind(loopback, &[]));
        let sockets = sockets.collect::<io::Result<Vec<_>>>()?;
        net::install_rules()?;
        io::Result::Ok(sockets.into_iter().flatten().collect())
    };
    install().map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "A relay seems to be running already. To use it, pass --join.",
            ErrorKind::PermissionDenied => "Run `tollkeep guest` as root.",
            _ => {
                "The kernel needs nftables with NAT. Build it in, or load it with:\n  \
                 modprobe -a nf_tables nft_chain_nat nft_redir nft_ct nft_reject_inet"
            }
        };
        io::Error::new(error.kind(), format!("cannot capture the network: {error}\n{remedy}"))
    })
}

#[derive(Clone)]
pub(super) struct Relay {
    host: Arc<Host>,
    connections: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    finishing: CancellationToken,
    /// Those that carry TCP.
    tasks: TaskTracker,
}

impl Relay {
    pub(super) fn start(sockets: Vec<Socket>, plan: &GuestPlan) -> io::Result<Relay> {
        let relay = Relay {
            host: plan.host.clone().into(),
            connections: Semaphore::new(plan.connections).into(),
            lookups: Semaphore::new(MAX_LOOKUPS).into(),
            finishing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        };
        for socket in sockets {
            socket.set_nonblocking(true)?;
            if socket.r#type()? == Type::STREAM {
                relay.tasks.spawn(relay.clone().accept(TcpListener::from_std(socket.into())?));
            } else {
                tokio::spawn(relay.clone().answer(UdpSocket::from_std(socket.into())?.into()));
            }
        }
        Ok(relay)
    }

    /// Takes up the connections that are still queued, and gives all of them `grace` to end.
    pub(super) async fn finish(self, grace: Duration) {
        self.finishing.cancel();
        self.tasks.close();
        let _ = timeout(grace, self.tasks.wait()).await;
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            let accepted = match self.finishing.run_until_cancelled(listener.accept()).await {
                Some(accepted) => accepted.map(|(client, _)| client),
                // The runtime may not have heard yet of a command that connected and exited at once.
                None => match SockRef::from(&listener).accept() {
                    Ok((client, _)) => client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client.into())),
                    Err(_) => return,
                },
            };
            let Ok(client) = accepted else {
                sleep(BACK_OFF).await;
                continue;
            };
            let (place, host) = (self.connections.clone().acquire_owned().await, self.host.clone());
            self.tasks.spawn(async move {
                let _ = carry(client, &host).await;
                drop(place);
            });
        }
    }

    async fn answer(self, socket: Arc<UdpSocket>) {
        let mut datagram = [0; MAX_QUERY_BYTES];
        loop {
            // An error concerns one datagram, not the socket.
            let Ok((length, client)) = socket.recv_from(&mut datagram).await else { continue };
            let query = datagram.split_at(length).0.to_vec();
            let place = self.lookups.clone().acquire_owned().await;
            let (socket, host) = (socket.clone(), self.host.clone());
            tokio::spawn(async move {
                reply(&socket, client, query, &host).await;
                drop(place);
            });
        }
    }
}

async fn carry(mut client: TcpStream, host: &Host) -> io::Result<()> {
    // Until the host ends its side cleanly, any end is a reset: a failure here, and the death of this process too.
    client.set_zero_linger()?;
    client.set_nodelay(true)?;
    let to = original_destination(client.as_fd())?.ok_or(ErrorKind::NotConnected)?;
    let (from_host, to_host) = split(host.open(Opening::Connect(to)).await?);
    let (mut from_client, mut to_client) = client.split();

    let out = async {
        let (mut to_host, mut buffer) = (Framed::new(to_host), Vec::with_capacity(BUFFER_BYTES));
        while from_client.read_buf(&mut buffer).await? > 0 && to_host.write_all(&buffer).await.is_ok() {
            buffer.clear();
        }
        if buffer.is_empty() {
            let _ = to_host.shutdown().await;
        }
        // If the host has stopped reading, what it sent before must still arrive. So only `back` ends in order.
        std::future::pending::<io::Result<Infallible>>().await
    };
    let back = async {
        let mut from_host = BufReader::with_capacity(BUFFER_BYTES, Framed::new(from_host));
        copy_buf(&mut from_host, &mut to_client).await?;
        SockRef::from(to_client.as_ref()).set_linger(None)?;
        to_client.shutdown().await?;
        // The host closes first, since a VMM may drop what a guest sent just before closing.
        from_host.into_inner().into_inner().read(&mut [0]).await.map(drop)
    };
    tokio::select! {
        Err(error) = out => {
            client.set_zero_linger()?;
            Err(error)
        }
        ended = back => ended,
    }
}

async fn reply(socket: &UdpSocket, client: SocketAddr, mut query: Vec<u8>, host: &Host) {
    let ask = async {
        let mut stream = Framed::new(host.open(Opening::Dns).await?);
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
        let mut answer = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await.map(|_| answer)
    };
    let answer = match (timeout(LOOKUP, ask).await, query.as_mut_slice()) {
        (Ok(Ok(answer)), _) => answer,
        // The query, marked as a response with SERVFAIL, spares the client its timeouts.
        (_, [_, _, flags @ ..0x80, code, ..]) => {
            (*flags, *code) = (*flags | 0x80, 0x82);
            query
        }
        _ => return,
    };
    let _ = socket.send_to(&answer, client).await;
}
