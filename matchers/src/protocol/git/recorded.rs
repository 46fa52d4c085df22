//! git's calls as an audit record has them. The repository is read from the path again.

use std::rc::Rc;

use http::Method;

use super::{
    Act, Call, PERMISSIONS,
    route::{self, Door},
};
use crate::{
    Request,
    document::Yaml,
    protocol::{
        Deed, Pick, Picked, Protocol,
        recorded::{UNKNOWN_KIND, UNWRITABLE, starless},
    },
    value::Identifier,
};

/// Where an observed run records a push option that has no value.
pub(in crate::protocol) const OPTION: &str = "option";
/// No record has this kind: it is a [`guess`].
pub(in crate::protocol) const UNREAD_PUSH: &str = "push of unrecorded refs to";

pub(in crate::protocol) fn repository_of(request: &Request<'_>) -> Option<String> {
    Some(route::of(request).ok()??.0.name)
}

pub(in crate::protocol) fn guess(request: &Request<'_>) -> Option<Deed> {
    let (repository, door) = route::of(request).ok()??;
    let kind = match door {
        Door::Refs | Door::UploadPack | Door::UploadArchive | Door::File | Door::LfsBatch | Door::LfsNamedObject => {
            "fetch"
        }
        Door::LfsObject | Door::LfsLocks if request.method() == Method::GET => "fetch",
        Door::ReceivePack => UNREAD_PUSH,
        Door::LfsObject | Door::LfsVerify => "LFS upload",
        Door::LfsLocks | Door::LfsVerifyLocks | Door::LfsUnlock => "LFS lock",
        Door::Other => return None,
    };
    Some(Deed { protocol: Protocol::Git, kind: kind.into(), name: repository.name, args: None })
}

/// The whole text of a push option, if it was recorded.
pub(super) fn option_of(deed: &Deed) -> Option<&str> {
    match deed.args.as_ref()?.0.get(OPTION)? {
        Some(Identifier::Text(text)) => Some(text),
        _ => None,
    }
}

impl<'a> Call<'a> {
    pub(super) fn recorded(deed: &'a Deed, request: &Request<'_>) -> Result<Self, &'static str> {
        let act = match &*deed.kind {
            "fetch" => Act::Fetch,
            "push discovery" => Act::PushDiscovery,
            "push" | UNREAD_PUSH => Act::Push((&deed.name).into()),
            "delete" => Act::Delete((&deed.name).into()),
            "push option" => Act::PushOption(option_of(deed).unwrap_or(&deed.name).into()),
            "LFS download" => Act::LfsDownload,
            "LFS upload" => Act::LfsUpload,
            "LFS lock list" => Act::LfsListLocks,
            "LFS lock" => Act::LfsLock,
            "LFS forced unlock" => Act::LfsBreakLock,
            _ => return Err(UNKNOWN_KIND),
        };
        let (repository, _) = route::of(request).ok().flatten().ok_or("the repository")?;
        Ok(Self { repository: Rc::new(repository), act })
    }
}

pub(in crate::protocol) fn pick(deed: &Deed, request: &Request<'_>) -> Picked {
    let call = Call::recorded(deed, request).map_err(|_| UNWRITABLE)?;
    let of_ref = |name: &str| starless(name).ok().filter(|name| name.starts_with("refs/")).map(Yaml::from);
    let (permission, choices) = match &call.act {
        Act::Fetch | Act::LfsDownload | Act::LfsListLocks => ("fetch", vec![true.into()]),
        Act::Push(_) if deed.is_unread_push() => ("push", vec![true.into()]),
        Act::Push(name) => ("push", vec![of_ref(name).ok_or(UNWRITABLE)?]),
        Act::Delete(name) => ("delete", vec![of_ref(name).ok_or(UNWRITABLE)?]),
        Act::PushOption(text) => {
            // As plain text, an option named `true` would stand for every option.
            let alone = Yaml::map().with("equals", &**text);
            let with_value = Yaml::from(format!("{}=*", starless(text)?));
            match (&deed.args, option_of(deed)) {
                (None, _) => ("push_options", vec![alone, with_value]),
                (_, None) => ("push_options", vec![with_value]),
                (_, Some(_)) => ("push_options", vec![alone]),
            }
        }
        Act::PushDiscovery | Act::LfsUpload | Act::LfsLock | Act::LfsBreakLock => return Ok(None),
    };
    let repository = Pick::default().with("repo", [starless(&call.repository.name)?.into()]);
    let under = |key| if key == permission { choices.clone() } else { Vec::new() };
    Ok(Some(PERMISSIONS.into_iter().fold(repository, |pick, key| pick.with(key, under(key)))))
}
