//! Opens streams to the gateway.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_vsock::{VsockAddr, VsockStream};
use tollkeep_guest_protocol::{Fault, Framed, GREETING, Opening, Setup, read_greeting};

/// How long a client is kept waiting for a gateway that is busy, or not yet back after a restore.
const DIAL: Duration = Duration::from_secs(2);
/// For one try at the set-up. The gateway sends it at once, unless the sandbox is paused or has too many connections.
const ANSWER: Duration = Duration::from_secs(10);
/// The pause between tries starts short and doubles.
const PAUSES: std::ops::RangeInclusive<Duration> = Duration::from_millis(5)..=Duration::from_millis(500);

/// Where a guest finds the gateway.
#[derive(Clone, Debug)]
pub enum Host {
    /// A vsock address.
    Vsock {
        /// The host is 2.
        cid: u32,
        /// The port that the VMM connects to the gateway.
        port: u32,
    },
    /// The gateway's `vsock_uds` socket itself, where no VMM is in between.
    Unix(PathBuf),
}

pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// The stream on which the gateway sends each new set-up.
pub(super) struct Watch(Framed<Box<dyn Transport>>);

impl Host {
    /// The CID by which every guest knows its host.
    pub const CID: u32 = libc::VMADDR_CID_HOST;
    /// The usual port.
    pub const PORT: u32 = tollkeep_guest_protocol::PORT;

    /// A stream whose opening has been sent.
    pub(super) async fn open(&self, opening: Opening) -> io::Result<Box<dyn Transport>> {
        persist(DIAL, DIAL, || self.dial(opening)).await
    }

    /// Tries for as long as `wait`, and at least once, to get the set-up.
    pub(super) async fn await_setup(&self, wait: Duration) -> io::Result<(Watch, Setup)> {
        persist(wait, wait.clamp(DIAL, ANSWER), || self.fetch_setup()).await.map_err(|error| {
            if is_lasting(&error) {
                return io::Error::new(error.kind(), format!("cannot use the gateway at {self}: {error}"));
            }
            let message = format!(
                "no gateway answered at {self}: {error}. Attach the sandbox on the host with `vsock_uds` or \
                 `vsock_cid`, give the VM a vsock device, or raise --wait."
            );
            io::Error::new(ErrorKind::TimedOut, message)
        })
    }

    async fn fetch_setup(&self) -> io::Result<(Watch, Setup)> {
        let mut stream = self.dial(Opening::Setup).await?;
        let [.., ours] = GREETING;
        read_greeting(&mut stream).await.map_err(|fault| match fault {
            Fault::Silent => io::Error::new(ErrorKind::ConnectionReset, "the host closed the connection"),
            Fault::Malformed => io::Error::new(ErrorKind::InvalidData, "something else listens there. Check --port."),
            Fault::Version(theirs) => io::Error::new(
                ErrorKind::InvalidData,
                format!("it speaks version {theirs} of the guest protocol, not {ours}. Use one release on both sides."),
            ),
        })?;
        let mut watch = Watch(Framed::new(stream));
        watch.next().await.map(|setup| (watch, setup))
    }

    async fn dial(&self, opening: Opening) -> io::Result<Box<dyn Transport>> {
        let mut stream: Box<dyn Transport> = match self {
            Host::Unix(path) => Box::new(UnixStream::connect(path).await?),
            &Host::Vsock { cid, port } => match VsockStream::connect(VsockAddr::new(cid, port)).await {
                Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
                    let message = "this kernel has no vsock. Load the module vmw_vsock_virtio_transport.";
                    return Err(io::Error::new(ErrorKind::Unsupported, message));
                }
                stream => Box::new(stream?),
            },
        };
        stream.write_all(&opening.to_bytes()).await?;
        Ok(stream)
    }
}

impl Watch {
    pub(super) async fn next(&mut self) -> io::Result<Setup> {
        Setup::read(&mut self.0).await
    }
}

/// Starts tries for as long as `wait`, and gives each the time `each`.
async fn persist<T, Try: Future<Output = io::Result<T>>>(
    wait: Duration,
    each: Duration,
    attempt: impl Fn() -> Try,
) -> io::Result<T> {
    let (started, mut pause) = (Instant::now(), *PAUSES.start());
    loop {
        match timeout(each, attempt()).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
            Err(error) if !is_lasting(&error) && started.elapsed() < wait => sleep(pause).await,
            outcome => return outcome,
        }
        pause = (pause * 2).min(*PAUSES.end());
    }
}

/// Whether waiting cannot help.
fn is_lasting(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Vsock { cid, port } => write!(f, "vsock CID {cid}, port {port}"),
            Host::Unix(path) => path.display().fmt(f),
        }
    }
}
