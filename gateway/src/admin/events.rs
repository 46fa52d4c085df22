//! A live stream of audit records, one to a line. It ends cleanly only if nothing was missed.

use std::{io, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::stream::unfold;
use http::header;

use super::session::Session;
use crate::{
    audit::{Feed, Item},
    registry::Registry,
};

pub(super) fn stream(feed: Feed, session: Session, registry: Arc<Registry>) -> Response {
    let reloads = registry.reloads.subscribe();
    let lines = unfold((feed, reloads, session, registry), async |(mut feed, mut reloads, session, registry)| {
        let item = tokio::select! {
            item = feed.recv() => item,
            _ = reloads.wait_for(|()| !session.is_valid(&registry)) => None,
            () = registry.gateway.draining.cancelled() => None,
        };
        let lines = match item.filter(|_| session.is_valid(&registry)) {
            Some(Item::Lines(lines)) => Ok(lines),
            Some(Item::End) => return None,
            None => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
        };
        Some((lines, (feed, reloads, session, registry)))
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
