//! Connections that are relayed without being read. They are still decided, pinned and recorded, and get no secret.

use std::{
    io,
    net::{self, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tollkeep_matchers::{Denial, Endpoint, Grant, Host, Permit};

use crate::{
    audit::{Activity, Record},
    policy::Policy,
    sandbox::Shared,
    transport::Stream,
    upstream::{Pinned, failed, within},
};

/// A direction's buffer starts small, and doubles each time that a read fills it.
const BUFFER_BYTES: std::ops::RangeInclusive<usize> = 2 * 1024..=64 * 1024;
/// Timers stop while a laptop sleeps, so a grant's deadline is looked at this often too.
const RECHECK: Duration = Duration::from_secs(10);

/// On whose word a tunnel runs.
enum Basis {
    Grant,
    /// The operator's `--host-port`, as a grant of its own. It ends with the sandbox's grant.
    HostPort(Box<Grant>),
}

/// Relays `client` to `to`, if the grant has a tunnel for it. `record` is the connection's.
pub(crate) async fn to_upstream(sandbox: &Shared, client: Stream, to: &Endpoint, record: Record) {
    outbound(sandbox, client, to, &Basis::Grant, record).await;
}

pub(crate) async fn to_host_port(sandbox: Arc<Shared>, client: Stream, port: u16) {
    let to = Endpoint { host: Host::Address(Ipv4Addr::LOCALHOST.into()), port };
    let record = Record::new(&sandbox.policy().subject, Activity::Tunnel);
    outbound(&sandbox, client, &to, &Basis::HostPort(Grant::tunnel_to(&to, "host-port").into()), record).await;
}

pub(crate) async fn from_published_port(
    sandbox: Arc<Shared>,
    mut outside: Stream,
    address: SocketAddr,
    connect: impl FnOnce() -> io::Result<net::TcpStream> + Send + 'static,
) {
    let policy = sandbox.policy();
    let to = Endpoint { host: address.ip().into(), port: address.port() };
    let mut record = Record::new(&policy.subject, Activity::Published);
    record.set_destination(&to);
    let reach = async {
        policy.subject.audit.admit().await?;
        let inside = tokio::task::spawn_blocking(connect).await.map_err(io::Error::other).flatten().and_then(|tcp| {
            tcp.set_nonblocking(true).and_then(|()| tcp.set_nodelay(true)).and_then(|()| TcpStream::from_std(tcp))
        });
        inside.map_err(|_| failed(&to, "nothing in the sandbox listens on that port"))
    };
    match within(policy.settings.limits.connect, &to, reach).await {
        Ok(inside) => {
            let stall = policy.settings.limits.stall;
            splice(&mut Stream::new(inside), &mut outside, stall, std::future::pending(), &mut record).await;
        }
        Err(denial) => refuse(&outside, denial, &mut record),
    }
}

async fn outbound(sandbox: &Shared, mut client: Stream, to: &Endpoint, basis: &Basis, mut record: Record) {
    let policy = sandbox.policy();
    record.set_destination(to);
    (record.activity, record.denial, record.suggestion) = (Activity::Tunnel, None, None);
    record.cut_short = Some("Tollkeep closed the tunnel as it stopped.");
    let reach = async {
        policy.subject.audit.admit().await?;
        let permit = basis.decide(&policy, to)?;
        record.rule = Some(permit.rule().clone());
        let pinned = match basis {
            Basis::Grant => Pinned::resolve(&permit, &policy.settings).await?,
            Basis::HostPort(_) => Pinned::host_port(&permit),
        };
        let held = sandbox.quota.upstream(&policy.settings.limits, || policy.pool.close_idle()).await?;
        pinned.dial(&policy.settings).await.map(|(stream, address)| (stream.holding(held), address))
    };
    let limits = policy.settings.limits;
    match within(limits.connect, to, reach).await {
        Ok((mut upstream, address)) => {
            drop(policy);
            record.pinned = Some(address.ip());
            let withdrawn = basis.withdrawn(sandbox, to);
            splice(&mut client, &mut upstream, limits.stall, withdrawn, &mut record).await;
        }
        Err(denial) => refuse(&client, denial, &mut record),
    }
}

fn refuse(client: &Stream, denial: Denial, record: &mut Record) {
    client.abort();
    record.deny(denial);
}

impl Basis {
    fn decide(&self, policy: &Policy, to: &Endpoint) -> Result<Permit, Denial> {
        match self {
            Self::Grant => policy.grant.decide_tunnel(to, policy.age()),
            Self::HostPort(_) if policy.time_left() == Some(Duration::ZERO) => Err(Denial::Expired),
            Self::HostPort(grant) => grant.decide_tunnel(to, Duration::ZERO),
        }
    }

    /// Returns when the tunnel would no longer be allowed.
    async fn withdrawn(&self, sandbox: &Shared, to: &Endpoint) {
        loop {
            let updated = sandbox.updated.notified();
            let wait = match sandbox.policy() {
                policy if self.decide(&policy, to).is_err() => return,
                policy => policy.time_left().unwrap_or(RECHECK).min(RECHECK),
            };
            timeout(wait, updated).await.ok();
        }
    }
}

/// Copies both ways until both have ended. If one side fails, the other sees a reset.
async fn splice(
    inside: &mut Stream,
    outside: &mut Stream,
    stall: Duration,
    withdrawn: impl Future<Output = ()>,
    record: &mut Record,
) {
    let progress = record.progress().clone();
    let copying = async {
        let (from_inside, to_inside) = tokio::io::split(&mut *inside);
        let (from_outside, to_outside) = tokio::io::split(&mut *outside);
        let out = async {
            copy(from_inside, to_outside, |bytes| progress.add_sent(bytes)).await.map_err(|end| end == End::From)
        };
        let back = async {
            copy(from_outside, to_inside, |bytes| progress.add_received(bytes)).await.map_err(|end| end == End::To)
        };
        tokio::try_join!(out, back).err()
    };
    let mut is_clean = false;
    record.cut_short = tokio::select! {
        reset_inside = copying => {
            is_clean = reset_inside.is_none();
            // Many a client leaves with the server's last words unread, which is a reset and no failure.
            (reset_inside == Some(false)).then_some("The far side reset the tunnel.")
        }
        () = progress.stalled(stall) => Some("The tunnel was silent for longer than limits.stall."),
        () = withdrawn => Some("The grant expired, or no longer allows the tunnel."),
    };
    if !is_clean {
        inside.abort();
        outside.abort();
    }
}

/// The end of a copy that failed.
#[derive(PartialEq, Eq)]
enum End {
    From,
    To,
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
) -> Result<(), End> {
    let mut buffer = Vec::with_capacity(*BUFFER_BYTES.start());
    while from.read_buf(&mut buffer).await.map_err(|_| End::From)? > 0 {
        to.write_all(&buffer).await.map_err(|_| End::To)?;
        count(buffer.len());
        let wanted = (buffer.len() * 2).min(*BUFFER_BYTES.end());
        buffer.clear();
        buffer.reserve_exact(wanted);
    }
    // The receiver may have closed altogether, which is no failure of this direction.
    to.shutdown().await.ok();
    Ok(())
}
