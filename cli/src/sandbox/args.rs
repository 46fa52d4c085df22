//! The commands and their flags, and the JSON that those stand for.

use std::path::{self, PathBuf};

use serde_json::{Map, Value, json};

use crate::{
    admin::target,
    setup::{Failure, read_text},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a sandbox. Without a grant it is warm, and gets nothing out until an update claims it
    Create {
        #[command(flatten)]
        sandbox: Named,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        attach: Attach,
    },
    /// List sandboxes, oldest first
    List {
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
        /// Only this task's
        #[arg(long)]
        task: Option<String>,
        /// Only those with this label
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<String>,
        /// Only those in this state
        #[arg(long, value_parser = ["warm", "active", "expired", "paused", "detached"])]
        state: Option<String>,
    },
    /// Show a sandbox, with its counters and its grant
    Show(Named),
    /// Print NAME=value lines for a sandbox: placeholders, trust files and proxy settings
    Env {
        #[command(flatten)]
        sandbox: Named,
        /// The configuration that lists it, for use before `tollkeep serve` has started
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Change a sandbox's grant, task or labels. With --tenant, it also claims a warm one for that tenant
    Update {
        #[command(flatten)]
        sandbox: Named,
        #[command(flatten)]
        terms: Terms,
        /// Change nothing unless the sandbox is at this revision
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
    },
    /// Cut a sandbox's connections and free its attachment, until it is resumed
    Pause(Named),
    /// Attach a sandbox again, where it was or somewhere new
    Resume {
        #[command(flatten)]
        sandbox: Named,
        #[command(flatten)]
        attach: Attach,
    },
    /// Create a sandbox that has another's placeholders and counters, and can never exceed it
    Fork {
        #[command(flatten)]
        sandbox: Named,
        /// The fork's name
        child: String,
        #[command(flatten)]
        terms: Terms,
        #[command(flatten)]
        attach: Attach,
    },
    /// End a sandbox and its forks for good
    Revoke(Named),
    /// Print audit records as they happen, until the sandbox is revoked
    Events {
        /// The sandbox's name or id [default: all of them]
        name: Option<String>,
        /// Whose sandboxes
        #[arg(long)]
        tenant: Option<String>,
    },
}

#[derive(clap::Args)]
pub(super) struct Named {
    /// The sandbox's name, or its id once it has one
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) name: String,
    /// Whose sandbox it is
    #[arg(long)]
    pub(super) tenant: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Terms {
    /// What it may do
    #[arg(long, value_name = "FILE")]
    pub(super) grant: Option<PathBuf>,
    /// What it works on, for the audit log
    #[arg(long)]
    task: Option<String>,
    /// A label for the audit log. Those given replace all the old ones
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Attachment")]
pub(super) struct Attach {
    /// A proxy port, which sandboxes share by password
    #[arg(long, group = "way", value_name = "ADDR")]
    proxy: Option<String>,
    /// A port for redirected TCP, and DNS
    #[arg(long, group = "way", value_name = "ADDR")]
    transparent: Option<String>,
    /// A network namespace that has no way out
    #[arg(long, group = "way", value_name = "PATH")]
    netns: Option<PathBuf>,
    /// The Unix socket to listen on, for a microVM
    #[arg(long, group = "way", value_name = "PATH")]
    vsock_uds: Option<PathBuf>,
    /// That socket's owner
    #[arg(long, requires = "vsock_uds", value_name = "UID[:GID]")]
    owner: Option<String>,
    /// That socket's mode
    #[arg(long, requires = "vsock_uds", value_name = "OCTAL")]
    mode: Option<String>,
    /// The CID of a guest behind vhost-vsock
    #[arg(long, group = "way", value_name = "N")]
    vsock_cid: Option<u32>,
}

impl Named {
    pub(super) fn target(&self, action: &[&str]) -> String {
        target(&[&["sandboxes", &self.name], action].concat(), [("tenant", self.tenant.as_deref())])
    }
}

impl Terms {
    /// A call's body: these terms, and the keys of `more`.
    pub(super) fn body(&self, more: Value) -> Result<Value, Failure> {
        let labels: Map<_, _> = self.label.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        let labels = Some(labels).filter(|labels| !labels.is_empty());
        let mut body = json!({"grant": self.grant_text()?, "task": self.task, "labels": labels});
        body.as_object_mut().iter_mut().for_each(|body| body.extend(more.as_object().cloned().unwrap_or_default()));
        Ok(body)
    }

    fn grant_text(&self) -> Result<Option<String>, Failure> {
        self.grant.as_deref().map(read_text).transpose()
    }
}

impl Attach {
    /// `None` if no flag gives one.
    pub(super) fn json(&self) -> Result<Option<Value>, Failure> {
        let absolute = |path: &Option<PathBuf>| {
            let path = path.as_ref().map(path::absolute).transpose()?;
            Ok::<_, Failure>(serde_json::to_value(path)?)
        };
        let Self { proxy, transparent, netns, vsock_uds, owner, mode, vsock_cid } = self;
        let attach = json!({
            "proxy": proxy, "transparent": transparent, "netns": absolute(netns)?, "vsock_uds": absolute(vsock_uds)?,
            "owner": owner, "mode": mode, "vsock_cid": vsock_cid,
        });
        Ok(Some(attach).filter(|attach| attach.as_object().is_some_and(|keys| keys.values().any(|it| !it.is_null()))))
    }

    pub(super) fn required(&self) -> Result<Value, Failure> {
        let missing = "a sandbox needs a way in. Give --proxy, --netns, --vsock-uds, --vsock-cid or --transparent.";
        Ok(self.json()?.ok_or(missing)?)
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}
