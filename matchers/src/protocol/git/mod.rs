//! git over HTTP, with LFS. A fetch is one call. A push makes one for each ref and each option.
//!
//! The body of a fetch and the pack of a push are never read, so both stream.

mod pattern;
mod push;
mod recorded;
mod route;
mod selector;
mod wording;

use std::{borrow::Cow, rc::Rc};

use http::Method;

pub(super) use self::{
    recorded::{OPTION, UNREAD_PUSH, guess, pick, repository_of},
    route::is_claimed,
    selector::PERMISSIONS,
    wording::voice_by_head,
};
pub(crate) use pattern::Pattern;
pub(crate) use selector::{Refs, Selector};

use self::{
    push::Push,
    route::{Door, Repository},
    wording::Report,
};
use super::{Input, Stop};
use crate::{Body, Denial, json::Json};

const UNKNOWN: Denial = Denial::ambiguous(
    "its path is git's, and it is not a request that git or git-lfs makes",
    "Send it with the method, query and content type that git uses.",
);

pub(crate) struct Call<'a> {
    repository: Rc<Repository>,
    act: Act<'a>,
}

enum Act<'a> {
    Fetch,
    /// What comes before a push and changes nothing: the list of refs, and the probe.
    PushDiscovery,
    Push(Cow<'a, str>),
    Delete(Cow<'a, str>),
    PushOption(Cow<'a, str>),
    LfsDownload,
    LfsUpload,
    LfsListLocks,
    /// Taking a lock, giving it back, or checking the locks before a push.
    LfsLock,
    LfsBreakLock,
}

pub(super) fn parse<'a>(input: &'a Input<'_>) -> Result<Vec<Call<'a>>, Stop> {
    if input.is_message {
        return Ok(Vec::new());
    }
    let Some((repository, door)) = route::of(input.request)? else { return Ok(Vec::new()) };
    let acts = match door {
        Door::ReceivePack => read_push(input)?,
        _ => vec![read_other(input, door)?],
    };
    let repository = Rc::new(repository);
    Ok(acts.into_iter().map(|act| Call { repository: repository.clone(), act }).collect())
}

fn read_push<'a>(input: &'a Input<'_>) -> Result<Vec<Act<'a>>, Stop> {
    if !is_post_of(input, "application/x-git-receive-pack-request")? {
        return Err(UNKNOWN.into());
    }
    let mut push = Push::default();
    let outcome = push.read(input.body);
    // Also while more is awaited, as the body may turn out too large.
    input.speak(Report::on(&push));
    outcome?;
    Ok(push.into_acts())
}

/// For each ref of a push, in order: where it was, and where it will be.
pub(crate) fn pushed_ids(body: Body<'_>) -> Vec<String> {
    let mut push = Push::default();
    let spell = |ids: &[u8]| format!("from {}", String::from_utf8_lossy(ids).replace(' ', " to "));
    push.read(body).map(|()| push.commands.iter().map(|command| spell(&command.ids)).collect()).unwrap_or_default()
}

fn read_other(input: &Input<'_>, door: Door) -> Result<Act<'static>, Stop> {
    let (method, query) = (input.request.method(), input.request.query());
    let is_get = matches!(*method, Method::GET | Method::HEAD);
    // Rails would let a parameter in the query stand for one in the body.
    let is_post = method == Method::POST && query.is_none();
    Ok(match door {
        Door::Refs if is_get => match query {
            None | Some("service=git-upload-pack" | "service=git-upload-archive") => Act::Fetch,
            Some("service=git-receive-pack") => Act::PushDiscovery,
            Some(_) => return Err(UNKNOWN.into()),
        },
        Door::UploadPack if is_post_of(input, "application/x-git-upload-pack-request")? => Act::Fetch,
        Door::UploadArchive if is_post_of(input, "application/x-git-upload-archive-request")? => Act::Fetch,
        Door::File if is_get && query.is_none() => Act::Fetch,
        Door::LfsBatch if is_post => match input.json()?.get("operation")?.and_then(Json::as_str) {
            Some("download") => Act::LfsDownload,
            Some("upload") => Act::LfsUpload,
            _ => {
                let remedy = "Set \"operation\" to \"download\" or \"upload\".";
                return Err(Denial::ambiguous("its LFS batch has no known operation", remedy).into());
            }
        },
        Door::LfsObject | Door::LfsNamedObject if is_get => Act::LfsDownload,
        Door::LfsObject if method == Method::PUT => Act::LfsUpload,
        Door::LfsVerify if is_post => input.json().map(|_| Act::LfsUpload)?,
        Door::LfsLocks if is_get => Act::LfsListLocks,
        Door::LfsLocks | Door::LfsVerifyLocks if is_post => input.json().map(|_| Act::LfsLock)?,
        Door::LfsUnlock if is_post => match input.json()?.get("force")? {
            None | Some(Json::Boolean(false)) => Act::LfsLock,
            Some(_) => Act::LfsBreakLock,
        },
        _ => return Err(UNKNOWN.into()),
    })
}

fn is_post_of(input: &Input<'_>, media_type: &str) -> Result<bool, Denial> {
    Ok(input.request.method() == Method::POST && input.request.query().is_none() && input.media_type()? == media_type)
}

impl Call<'_> {
    pub(super) fn is_upkeep(&self) -> bool {
        matches!(self.act, Act::PushDiscovery)
    }

    pub(super) fn changes_a_ref(&self) -> bool {
        matches!(self.act, Act::Push(_) | Act::Delete(_))
    }

    pub(super) fn option(&self) -> Option<&str> {
        if let Act::PushOption(text) = &self.act { Some(text) } else { None }
    }

    pub(super) fn label(&self) -> (&'static str, Cow<'_, str>) {
        let repository = || self.repository.name.as_str().into();
        match &self.act {
            Act::Fetch => ("fetch", repository()),
            Act::PushDiscovery => ("push discovery", repository()),
            Act::Push(name) => ("push", name.as_ref().into()),
            Act::Delete(name) => ("delete", name.as_ref().into()),
            Act::PushOption(text) => ("push option", text.split(['=', ' ']).next().unwrap_or_default().into()),
            Act::LfsDownload => ("LFS download", repository()),
            Act::LfsUpload => ("LFS upload", repository()),
            Act::LfsListLocks => ("LFS lock list", repository()),
            Act::LfsLock => ("LFS lock", repository()),
            Act::LfsBreakLock => ("LFS forced unlock", repository()),
        }
    }
}
