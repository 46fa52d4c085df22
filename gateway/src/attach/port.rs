//! A proxy port that sandboxes share. A connection is nobody's until it gives one's password.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::RwLock;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tollkeep_matchers::Denial;

use super::{
    doors::{Claim, Ports},
    lobby::{Lobby, Ticket},
    sockets::{Lent, Owned},
};
use crate::{
    audit::{Activity, Record, Subject},
    config::Limits,
    ingress::{self, Listener, Login, Password},
    sandbox::Shared,
    transport::Stream,
};

pub(super) struct Port {
    listener: Owned<TcpListener>,
    address: SocketAddr,
    members: Arc<Members>,
    /// Set when the first member is served.
    serving: OnceLock<DropGuard>,
    _claim: Claim,
}

#[derive(Default)]
struct Members(RwLock<HashMap<Password, Option<Member>>>);

struct Member {
    sandbox: Arc<Shared>,
    /// An earlier connection was meant for whoever had the password before.
    since: Instant,
}

/// One sandbox's share of a port, which stays bound while any is left.
pub(super) struct Seat {
    /// `None` only while this is dropped.
    port: Option<Arc<Port>>,
    address: SocketAddr,
    password: Password,
    ports: Arc<Ports>,
}

impl Port {
    pub(super) fn new(listener: Owned<TcpListener>, address: SocketAddr, claim: Claim) -> Self {
        Self { listener, address, members: Arc::default(), serving: OnceLock::new(), _claim: claim }
    }

    /// `None` if the password is in use.
    pub(super) fn seat(self: Arc<Self>, password: Password, ports: &Arc<Ports>) -> Option<Seat> {
        match self.members.0.write().entry(password) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(entry) => entry.insert(None),
        };
        Some(Seat { address: self.address, port: Some(self), password, ports: ports.clone() })
    }
}

impl Seat {
    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn serve(&self, sandbox: &Arc<Shared>) {
        let Some(port) = &self.port else { return };
        port.members.0.write().insert(self.password, Some(Member { sandbox: sandbox.clone(), since: Instant::now() }));
        port.serving.get_or_init(|| {
            let stop = CancellationToken::new();
            let policy = sandbox.policy();
            let nobody = policy.subject.nobody(&policy.settings.limits).into();
            let accepting = accept(port.listener.lend(), port.members.clone(), nobody, stop.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(accepting));
            stop.drop_guard()
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Under the lock, so that a port which is closing is never taken for another sandbox's.
        let _ports = self.ports.lock();
        if let Some(port) = self.port.take() {
            port.members.0.write().remove(&self.password);
        }
    }
}

impl Members {
    fn find(&self, password: &Password, arrived: Instant) -> Option<Arc<Shared>> {
        let members = self.0.read();
        let member = members.get(password)?.as_ref()?;
        (member.since <= arrived && !member.sandbox.draining.is_cancelled()).then(|| member.sandbox.clone())
    }

    /// They are the same for all.
    fn limits(&self) -> Limits {
        let members = self.0.read();
        members.values().flatten().next().map(|member| member.sandbox.policy().settings.limits).unwrap_or_default()
    }
}

async fn accept(listener: Lent<TcpListener>, members: Arc<Members>, nobody: Arc<Subject>, stop: CancellationToken) {
    let lobby = Arc::<Lobby>::default();
    loop {
        let tcp = listener.next().await;
        let arrived = Instant::now();
        let Ok(peer) = tcp.peer_addr() else { continue };
        let ticket = lobby.enter(peer.ip()).await;
        let stranger = Stranger { members: members.clone(), nobody: nobody.clone(), arrived, ticket };
        tokio::spawn(stop.clone().run_until_cancelled_owned(Box::pin(stranger.receive(tcp))));
    }
}

/// A connection that no sandbox has taken up yet.
struct Stranger {
    members: Arc<Members>,
    nobody: Arc<Subject>,
    arrived: Instant,
    ticket: Ticket,
}

impl Stranger {
    async fn receive(self, tcp: TcpStream) {
        let limits = self.members.limits();
        // Whose record it is, and what it says, if the connection's time runs out.
        let mut overdue = Some((self.nobody.clone(), Denial::Stalled { stage: "the proxy handshake" }));
        let admitting = timeout(limits.handshake, self.admit(Stream::new(tcp), limits, &mut overdue));
        let in_time = matches!(self.ticket.evicted().run_until_cancelled(admitting).await, Some(Ok(())));
        if let (false, Some((subject, denial))) = (in_time, overdue) {
            Record::new(&subject, Activity::Connection).deny(denial);
        }
    }

    async fn admit(&self, mut stream: Stream, limits: Limits, overdue: &mut Option<(Arc<Subject>, Denial)>) {
        // Without a byte it is a health check.
        let Some(login) = Login::read(&mut stream, limits.header_bytes).await else { return };
        let found = login.password().and_then(|password| self.members.find(password, self.arrived));
        let Some(sandbox) = found else {
            *overdue = None;
            return login.refuse(stream, Record::new(&self.nobody, Activity::Connection)).await;
        };
        *overdue = Some((sandbox.policy().subject.clone(), Denial::Quota { setting: "connections" }));
        let Some(place) = sandbox.draining.run_until_cancelled(sandbox.quota.place()).await else { return };
        let serving = Box::pin(ingress::logged_in(sandbox.clone(), stream, login));
        sandbox.spawn(async move {
            serving.await;
            drop(place);
        });
    }
}
