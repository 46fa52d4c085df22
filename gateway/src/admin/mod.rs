//! The admin API: HTTP and JSON in front of the registry, on a Unix socket and optionally on TCP with TLS.

mod activity;
mod approvals;
mod calls;
mod console;
mod events;
mod extract;
mod openapi;
mod port;
mod problem;
mod routes;
mod session;
mod socket;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tower_service::Service;

use self::{
    console::Slot,
    problem::TurnedAway,
    session::{Peer, Session},
};
pub use self::{
    console::{Console, Invitation},
    openapi::admin_openapi,
    socket::connect_admin,
};
pub(crate) use self::{port::Port, socket::Socket};
use crate::{
    audit::{Note, Step},
    refusal::{Code, invalid},
    registry::{Registry, bearing},
};

/// Of one listener. More wait in its queue.
const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The pause when accepting fails for want of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);
/// For the calls under way when the gateway starts to drain.
const LAST_CALLS: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Admin {
    registry: Arc<Registry>,
    console: Slot,
    router: Router,
}

impl Admin {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        Self { router: routes::router().with_state(registry.clone()), registry, console: Slot::default() }
    }

    /// One call by the operator, from inside the process. Null stands for no body.
    pub(crate) async fn call(self, method: Method, target: &str, body: &Value) -> (StatusCode, Value) {
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let Ok(reply) = match http::Request::builder().method(method).uri(target).body(body) {
            Ok(request) => self.answer(request, Peer::Owner).await,
            Err(error) => Ok(invalid("target", &error.to_string()).into_response()),
        };
        let (status, body) = (reply.status(), to_bytes(reply.into_body(), usize::MAX).await.unwrap_or_default());
        (status, serde_json::from_slice(&body).unwrap_or_default())
    }

    /// Serves each connection that `accept` yields, until the gateway drains.
    fn listen<Accepting, Serving>(self, accept: impl Fn(Self) -> Accepting + Send + 'static)
    where
        Accepting: Future<Output = std::io::Result<Serving>> + Send,
        Serving: Future<Output = ()> + Send + 'static,
    {
        let (draining, tasks) = (self.registry.gateway.draining.clone(), self.registry.gateway.tasks.clone());
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tasks.clone().spawn(draining.run_until_cancelled_owned(async move {
            while let Ok(place) = places.clone().acquire_owned().await {
                match accept(self.clone()).await {
                    Ok(serving) => drop(tasks.spawn(holding(place, serving))),
                    Err(_) => sleep(BACK_OFF).await,
                }
            }
        }));
    }

    /// `idle` bounds the wait for each call's head.
    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer, idle: Duration) {
        let draining = self.registry.gateway.draining.clone();
        let service =
            service_fn(move |request: http::Request<Incoming>| self.clone().answer(request.map(Body::new), peer));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            timeout(LAST_CALLS, connection).await.ok();
        }
    }

    async fn answer(self, request: http::Request<Body>, peer: Peer) -> Result<Response, Infallible> {
        let (call, mut by) = (format!("{} {}", request.method(), request.uri().path()), "unknown".to_owned());
        let reply = match peer {
            Peer::Browser => console::answer(&self, request, &mut by).await,
            _ if approvals::is_signed_call(&request) => self.dispatch(request, None).await,
            _ => match Session::of(request.headers(), peer, &self.registry) {
                Ok(session) => {
                    by = session.caller.to_string();
                    self.dispatch(request, Some(session)).await
                }
                Err(refusal) => refusal.into_response(),
            },
        };
        if let Some(TurnedAway(detail)) = reply.extensions().get() {
            let (message, failure) = (Some(call), Some(detail.clone()));
            let from = if let Peer::Remote(address) = peer { Some(address) } else { None };
            self.registry.subject.record(Note { from, message, failure, ..Note::new(Step::Refuse, &by) });
        }
        Ok(reply)
    }

    async fn dispatch(&self, mut request: http::Request<Body>, session: Option<Session>) -> Response {
        request.extensions_mut().insert(self.console.clone());
        let credential = session.as_ref().and_then(Session::credential);
        session.map(|session| request.extensions_mut().insert(session));
        // In a task of its own, so that a caller who hangs up leaves no change half made.
        let answering = tokio::spawn(bearing(credential, self.router.clone().call(request)));
        match answering.await {
            Ok(Ok(reply)) => reply,
            Err(_) => Code::Unavailable.because("The call was cut short. Call again.").into_response(),
        }
    }
}

async fn holding(_place: OwnedSemaphorePermit, serving: impl Future<Output = ()>) {
    serving.await;
}
