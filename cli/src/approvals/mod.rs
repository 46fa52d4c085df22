//! `tollkeep approvals`: see what waits for a person, and decide.

mod desks;
mod review;
mod words;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use self::desks::Desks;
use crate::{
    admin::{AdminArgs, target},
    setup::{self, Failure, StateArgs},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// By default, `list`
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the API's JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List what waits, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Also list what was settled lately
        #[arg(long)]
        all: bool,
    },
    /// Show each request as it arrives, and ask what to do with it
    Review(Filter),
    /// Show a held request with its arguments, or a proposed rule with examples
    Show {
        /// The approval's id
        id: String,
    },
    /// Print the whole of a held body, with secrets masked
    Body {
        /// The approval's id
        id: String,
    },
    /// Let a held request through, once, or add a proposed rule to its sandbox's grant
    Approve {
        #[command(flatten)]
        word: Word,
        /// Also let its sandbox use the same rules without asking for this long, such as 10m
        #[arg(long = "for", value_name = "TIME")]
        span: Option<String>,
    },
    /// Refuse a request or a proposal, or end the time that a request was approved for
    Deny(Word),
}

#[derive(clap::Args, Default)]
struct Filter {
    /// Only this sandbox's, by id or name
    #[arg(long)]
    sandbox: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
}

#[derive(clap::Args)]
struct Word {
    /// The approval's id
    id: String,
    /// Why, for the audit log and the sandbox
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Decide only if this is its digest
    #[arg(long)]
    digest: Option<String>,
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    setup::ask(run(args, state))
}

async fn run(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    let desks = Desks { admin: &args.admin, state };
    let (answer, words): (_, fn(&Value) -> String) = match &args.command {
        None => (desks.list(&Filter::default(), false).await?.into(), words::list),
        Some(Command::List { filter, all }) => (desks.list(filter, *all).await?.into(), words::list),
        Some(Command::Review(filter)) => return review::run(&desks, filter).await,
        Some(Command::Show { id }) => (desks.find(id).await?.1, words::details),
        Some(Command::Body { id }) => return print_body(&desks, id).await,
        Some(Command::Approve { word, span }) => (word.send(&desks, "approve", span.as_deref()).await?, words::outcome),
        Some(Command::Deny(word)) => (word.send(&desks, "deny", None).await?, words::outcome),
    };
    let text = if args.json { format!("{answer:#}\n") } else { words(&answer) };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

impl Word {
    async fn send(&self, desks: &Desks<'_>, verb: &str, span: Option<&str>) -> Result<Value, Failure> {
        let (client, _) = desks.find(&self.id).await?;
        let body = json!({"digest": self.digest, "for": span, "reason": self.reason});
        client.call(Method::POST, &target(&["approvals", &self.id, verb], []), Some(&body)).await
    }
}

/// A terminal gets it escaped, and a pipe or a file as it is.
async fn print_body(desks: &Desks<'_>, id: &str) -> Result<(), Failure> {
    let reply = desks.find(id).await?.0.open(Method::GET, &target(&["approvals", id, "body"], []), None).await?;
    let body = reply.into_body().collect().await?.to_bytes();
    let mut out = io::stdout();
    if out.is_terminal() {
        out.write_all(words::quoted(&body).as_bytes())?
    } else {
        out.write_all(&body)?
    }
    Ok(out.flush()?)
}
