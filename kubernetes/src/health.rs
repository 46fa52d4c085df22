//! `/healthz` and `/readyz`, for the kubelet's probes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::Error;

const MAX_CONNECTIONS: usize = 64;
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Answers probes for ever. `/healthz` passes whenever it is answered, since a restart mends no outage elsewhere.
pub async fn serve_health(listener: TcpListener, readiness: impl Fn() -> Result<(), Error> + Send + Sync + 'static) {
    let (readiness, places) = (Arc::new(readiness), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        let readiness = readiness.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &*readiness)))
        });
        let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            timeout(PROBE_DEADLINE, serving).await.ok();
            drop(place);
        });
    }
}

fn answer(path: &str, readiness: impl Fn() -> Result<(), Error>) -> Response<String> {
    let (status, text) = match path {
        "/healthz" => (StatusCode::OK, "ok".into()),
        "/readyz" => match readiness() {
            Ok(()) => (StatusCode::OK, "ok".into()),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.0),
        },
        _ => (StatusCode::NOT_FOUND, "Ask for /healthz or /readyz.".into()),
    };
    let mut response = Response::new(text + "\n");
    *response.status_mut() = status;
    response
}
