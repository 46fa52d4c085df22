//! Denials that git and git-lfs print. git shows the body of an error status only for its first request, so the later
//! ones are refused inside the protocol.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::json;

use super::push::Push;
use crate::{
    Request,
    protocol::{Notice, Voice, Wording, response},
};

const FLUSH: &[u8] = b"0000";
/// What a packet holds, less the byte that names its band.
const MAX_BAND_BYTES: usize = 65515;
const DATA_BAND: &[u8] = b"\x01";
const MESSAGE_BAND: &[u8] = b"\x02";
/// The refs after this many get a brief reason, so that a denial is not many times the size of its push.
const MAX_FULL_REASONS: usize = 16;

/// Every request passes here, so it looks only for the paths as git spells them.
pub(in crate::protocol) fn voice_by_head(request: &Request<'_>) -> Option<Voice> {
    let path = request.path();
    if path.ends_with("/git-upload-pack") && request.method() == http::Method::POST {
        Some(Voice::new(Fetch))
    } else if path.ends_with("/info/refs") && lacks_password(request) {
        Some(Voice::new(Challenge))
    } else if ["/info/refs", "/git-receive-pack", "/git-upload-archive"].iter().any(|end| path.ends_with(end)) {
        Some(Voice::new(Text))
    } else {
        (path.contains("/info/lfs/") || path.contains("/gitlab-lfs/")).then(|| Voice::new(Lfs))
    }
}

fn lacks_password(request: &Request<'_>) -> bool {
    let coded = request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
    coded.and_then(|coded| BASE64_STANDARD.decode(coded).ok()).is_some_and(|pair| pair.ends_with(b":"))
}

/// For a remote such as `https://me@host/`, git tries the name alone, and asks its helper only after a 401.
#[derive(Debug)]
struct Challenge;

impl Wording for Challenge {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        let mut reply = Text.reply(notice)?;
        if notice.code == "foreign_credential" {
            *reply.status_mut() = StatusCode::UNAUTHORIZED;
            reply.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Tollkeep\""));
        }
        Some(reply)
    }
}

/// git prints each line after `remote:`.
#[derive(Debug)]
struct Text;

impl Wording for Text {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        Some(response(notice.status, "text/plain; charset=utf-8", lines(notice)))
    }
}

#[derive(Debug)]
struct Fetch;

impl Wording for Fetch {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        // Tools around git know how to retry a 502.
        if notice.is_failure() {
            return Text.reply(notice);
        }
        let error = packet(b"ERR ", lines(notice).trim_end().as_bytes());
        Some(response(200, "application/x-git-upload-pack-result", error))
    }
}

#[derive(Debug)]
struct Lfs;

impl Wording for Lfs {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        Some(response(notice.status, "application/vnd.git-lfs+json", json!(notice).to_string()))
    }
}

/// A status report that rejects every ref of a push.
#[derive(Debug)]
pub(super) struct Report {
    /// Empty if the client reads no report, and would take any 200 for success.
    refs: Vec<String>,
    has_side_band: bool,
}

impl Report {
    pub(super) fn on(push: &Push<'_>) -> Self {
        let reported = push.commands.iter().filter(|_| push.wants_report);
        Self { refs: reported.map(|command| command.name.to_string()).collect(), has_side_band: push.has_side_band }
    }
}

impl Wording for Report {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        if self.refs.is_empty() {
            return Text.reply(notice);
        }
        let full = if self.has_side_band { headline(notice) } else { lines(notice).trim_end().replace('\n', " ") };
        let mut report = packet(b"", b"unpack ok\n");
        for (index, name) in self.refs.iter().enumerate() {
            let reason = if index < MAX_FULL_REASONS { &full } else { notice.title };
            report.extend(packet(b"ng ", format!("{name} {reason}\n").as_bytes()));
        }
        report.extend(FLUSH);
        if self.has_side_band {
            let mut banded = packet(MESSAGE_BAND, lines(notice).as_bytes());
            banded.extend(report.chunks(MAX_BAND_BYTES).flat_map(|chunk| packet(DATA_BAND, chunk)));
            banded.extend(FLUSH);
            report = banded;
        }
        Some(response(200, "application/x-git-receive-pack-result", report))
    }

    fn waits_for_upload(&self) -> bool {
        true
    }
}

fn headline(notice: &Notice<'_>) -> String {
    format!("{}: {}", notice.title, notice.detail)
}

fn lines(notice: &Notice<'_>) -> String {
    format!("{}\n{}\n({}, request {})\n", headline(notice), notice.hint, notice.code, notice.request_id)
}

/// The limits on a notice and on a ref keep `data` within a packet.
fn packet(start: &[u8], data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", FLUSH.len() + start.len() + data.len()).as_bytes(), start, data].concat()
}
