//! The controller's HTTPS listeners.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

/// For a handshake, and for a body. The API server gives up on a webhook by then.
const STEP: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection, so that it never meets a closing one.
const IDLE: Duration = Duration::from_secs(100);
/// Each sidecar holds one or two.
const MAX_CONNECTIONS: usize = 50_000;
/// An object and its old version, each as large as the API server takes.
const MAX_BODY_BYTES: usize = 7 << 20;
/// The bodies that one listener is reading, as far as they have arrived. Anything in the cluster can send one.
const MAX_READING_BYTES: usize = 256 << 20;
/// Those of one address, so that a few pods cannot take it all.
const MAX_PEER_BYTES: usize = 2 * MAX_BODY_BYTES;

/// What a request's body is charged to: its peer's room, and its listener's.
#[derive(Clone)]
struct Room([Arc<Semaphore>; 2]);

pub(super) type Reply = Response<Full<Bytes>>;

/// On both families, where the pod has both.
pub(super) async fn bind(port: u16) -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
    }
}

pub(super) async fn serve<F>(
    listener: TcpListener,
    tls: TlsAcceptor,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> Infallible
where
    F: Future<Output = Reply> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let (reading, mut peers) = (Arc::new(Semaphore::new(MAX_READING_BYTES)), HashMap::<_, Weak<Semaphore>>::new());
    loop {
        let (place, Ok((tcp, from))) = (room.clone().acquire_owned().await, listener.accept().await) else {
            // Descriptors have run out, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        tcp.set_nodelay(true).ok();
        if peers.len() == peers.capacity() {
            peers.retain(|_, room| room.strong_count() > 0);
        }
        let known = peers.entry(from.ip()).or_default();
        let own = known.upgrade().unwrap_or_else(|| Semaphore::new(MAX_PEER_BYTES).into());
        *known = Arc::downgrade(&own);
        let for_bodies = Room([own, reading.clone()]);
        let (tls, answer) = (tls.clone(), answer.clone());
        tokio::spawn(async move {
            let _place = place;
            let Ok(Ok(stream)) = timeout(STEP, tls.accept(tcp)).await else { return };
            let service = service_fn(|mut request: Request<Incoming>| {
                request.extensions_mut().insert(for_bodies.clone());
                let reply = answer(request);
                async { Ok::<_, Infallible>(reply.await) }
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE);
            http.serve_connection(TokioIo::new(stream), service).await.ok();
        });
    }
}

pub(super) async fn read_json<T: DeserializeOwned>(head: &Parts, body: Incoming) -> Result<T, String> {
    let read = async {
        let (mut body, mut bytes, mut paid) =
            (Limited::new(body, MAX_BODY_BYTES), Vec::new(), Vec::<SemaphorePermit<'_>>::new());
        let rooms = head.extensions.get::<Room>().map_or(&[][..], |room| &room.0);
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|error| format!("cannot read the body: {error}"))?.into_data().unwrap_or_default();
            for (nth, room) in rooms.iter().enumerate() {
                let more = room.try_acquire_many(data.len().try_into().unwrap_or(u32::MAX));
                let more = more.map_err(|_| "too many bodies are being read. Try again.")?;
                match paid.get_mut(nth) {
                    Some(paid) => paid.merge(more),
                    None => paid.push(more),
                }
            }
            bytes.extend_from_slice(&data);
        }
        Ok::<_, String>(bytes)
    };
    let body = timeout(STEP, read).await.map_err(|_| "the body came too slowly")??;
    serde_json::from_slice(&body).map_err(|error| format!("cannot read the body: {error}"))
}

pub(super) fn json(body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

pub(super) fn plain(status: StatusCode, text: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(text.into()));
    *reply.status_mut() = status;
    reply
}
