//! RFC 5424 messages over TCP or TLS.
//!
//! Syslog has no acknowledgment, and a write succeeds long before anybody reads it. So each batch has a connection of
//! its own, and counts as delivered only if the receiver closes that after we do, which it does on reading to the end.

use std::{io, time::Duration};

use socket2::Socket;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};
use tollkeep_audit_log::Entry;

use super::{
    HOST_NAME, Sink,
    answer::{Answer, Failure},
};
use crate::{config::Syslog, settings::Settings, timestamp::rfc3339_of_millis, transport::Stream};

/// For one batch, from connecting to the receiver's close.
const DEADLINE: Duration = Duration::from_secs(90);
/// How long the receiver must outlive the last byte. That lets it store what it has read, or be seen to have died.
const SETTLE: Duration = Duration::from_millis(250);
/// How long a reset may take to follow a close that crossed our data.
const RESET_WITHIN: Duration = Duration::from_secs(2);
const RESET_POLL: Duration = Duration::from_millis(10);

/// It has no byte order mark, which would keep receivers from parsing the JSON.
pub(super) fn message(entry: &Entry<'_>, terms: &Syslog) -> Vec<u8> {
    // OCSF's Informational to Fatal, as syslog's Informational to Alert.
    let priority = terms.facility * 8 + 7 - entry.severity().clamp(1, 6);
    let head =
        format!("<{priority}>1 {} {} tollkeep - {} - ", rfc3339_of_millis(entry.time()), *HOST_NAME, entry.outcome());
    [head.as_bytes(), entry.line()].concat()
}

/// A message that is too long loses its end, from the start of a character on.
fn frame(message: &[u8], terms: &Syslog) -> Vec<u8> {
    let kept = message.get(..terms.max_message).unwrap_or(message);
    let kept = kept.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let framed = if terms.counts_octets { format!("{} {kept}", kept.len()) } else { format!("{kept}\n") };
    framed.into_bytes()
}

pub(super) async fn send(
    sink: &Sink,
    settings: &Settings,
    to: &Syslog,
    messages: &[Vec<u8>],
) -> Result<Answer, Failure> {
    let endpoint = &to.peer.endpoint;
    let frames = messages.iter().map(|message| frame(message, to)).collect::<Vec<_>>().concat();
    let sending = async {
        let (stream, socket) = sink.connect(&to.peer, settings).await?;
        let sent = hand_over(stream, socket, &frames).await;
        sent.map_err(|error| format!("{endpoint} may not have read it all: {error}"))
    };
    let late = |_| format!("{endpoint} did not read a batch and close within {} s", DEADLINE.as_secs());
    timeout(DEADLINE, sending).await.map_err(late)??;
    Ok(match messages.iter().filter(|message| message.len() > to.max_message).count() {
        0 => Answer::Taken,
        refused => Answer::Partly {
            refused,
            cause: format!("it got only the first {} bytes. Raise its `max_message`", to.max_message),
        },
    })
}

async fn hand_over(mut stream: Stream, socket: Option<Socket>, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await?;
    if let Ok(ended) = timeout(SETTLE, closed(&mut stream)).await {
        return ended.and(Err(io::Error::other("it closed the connection first")));
    }
    stream.shutdown().await?;
    closed(&mut stream).await?;
    let Some(socket) = socket else { return Ok(()) };
    // On a slow link it may have closed with our data still on its way. The socket is connected until it has it all.
    let acknowledged = async {
        while socket.peer_addr().is_ok() {
            sleep(RESET_POLL).await;
        }
    };
    timeout(RESET_WITHIN, acknowledged).await.ok();
    socket.take_error()?.map_or(Ok(()), Err)
}

async fn closed(stream: &mut Stream) -> io::Result<()> {
    match stream.read(&mut [0]).await {
        Ok(0) => Ok(()),
        Ok(_) => Err(io::Error::other("it answered, which syslog never does. Check its `url`")),
        // Many receivers leave out TLS's closing alert.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        Err(error) => Err(error),
    }
}
