//! The monitor's HTTP. Its peers are strangers, so each gets one request and little time.

use std::{
    convert::Infallible,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE},
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Peers, Watched, state};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const HEAD_DEADLINE: Duration = Duration::from_secs(2);
/// As long as Prometheus waits by default.
const DEADLINE: Duration = Duration::from_secs(10);
/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);

const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) async fn serve(listener: TcpListener, peers: Peers, watched: Arc<Watched>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        if peers == Peers::Remote && may_be_local(peer) {
            continue;
        }
        let watched = watched.clone();
        let service = service_fn(move |request| {
            let (watched, method, uri) = (watched.clone(), request.method().clone(), request.uri().clone());
            async move { Ok::<_, Infallible>(answer(&watched, &method, uri.path()).await) }
        });
        let serving = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_DEADLINE)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            timeout(DEADLINE, serving).await.ok();
            drop(place);
        });
    }
}

/// Only the namespace's own addresses can be bound. Any other failure proves nothing.
fn may_be_local(mut peer: SocketAddr) -> bool {
    peer.set_ip(peer.ip().to_canonical());
    peer.set_port(0);
    !UdpSocket::bind(peer).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable)
}

/// `/healthz` passes whenever it is answered, since a restart mends no outage elsewhere.
async fn answer(watched: &Watched, method: &Method, path: &str) -> Response<String> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut refusal = sentence(StatusCode::METHOD_NOT_ALLOWED, "Use GET.");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match path {
        "/healthz" => sentence(StatusCode::OK, "ok"),
        "/readyz" => match watched.readiness() {
            Ok(()) => sentence(StatusCode::OK, "ok"),
            Err(why) => sentence(StatusCode::SERVICE_UNAVAILABLE, &why),
        },
        "/metrics" => match state::read(watched).await.text() {
            Ok(text) => response(StatusCode::OK, METRICS, text),
            Err(_) => sentence(StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be written."),
        },
        _ => sentence(StatusCode::NOT_FOUND, "Ask for /metrics, /healthz or /readyz."),
    }
}

fn sentence(status: StatusCode, text: &str) -> Response<String> {
    response(status, TEXT, format!("{text}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
