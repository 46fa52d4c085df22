//! `tollkeep approvals review`: one thing at a time, each with a question.

use std::{
    collections::HashSet,
    io::{self, Write},
    time::Duration,
};

use http::Method;
use nix::sys::termios::{FlushArg, tcflush};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Filter,
    desks::{Desks, NoGateway},
    words,
};
use crate::{
    admin::{Client, Refused, target},
    sandbox::table::text,
    setup::{Failure, say},
};

/// Runs come and go, so there is no one gateway to wait on.
const POLL: Duration = Duration::from_millis(300);

/// What was typed.
#[derive(Debug, PartialEq, Eq)]
enum Answer<'a> {
    Approve { span: Option<&'a str> },
    Deny { reason: &'a str },
    Skip,
}

/// Goes on until its input ends.
pub(super) async fn run(desks: &Desks<'_>, filter: &Filter) -> Result<(), Failure> {
    say("waiting for requests. Press Ctrl-C to stop.");
    let mut seen = HashSet::new();
    loop {
        let waiting = match desks.list(filter, false).await {
            Err(failure) if failure.is::<NoGateway>() => Vec::new(),
            waiting => waiting?,
        };
        let waiting: Vec<_> = waiting.iter().map(|approval| text(approval, "/id")).collect();
        seen.retain(|id| waiting.contains(id));
        let Some(id) = waiting.into_iter().find(|id| seen.insert(id.clone())) else {
            sleep(POLL).await;
            continue;
        };
        // It may have been settled since it was listed.
        if let Ok((client, approval)) = desks.find(&id).await
            && text(&approval, "/state") == "pending"
            && !ask(&client, &approval).await?
        {
            return Ok(());
        }
    }
}

/// Says whether there is more input.
async fn ask(client: &Client, approval: &Value) -> Result<bool, Failure> {
    let choices = match (text(approval, "/kind") == "proposal", approval.get("needs_time") == Some(&true.into())) {
        (true, _) => "y adds the rule",
        (false, true) => "a time such as 10m approves its rules",
        (false, false) => "y approves it once, a time such as 10m its rules",
    };
    write!(io::stdout(), "\n{}", words::details(approval))?;
    loop {
        // A key that was pressed before this was on the screen is no answer to it. A pipe has nothing to flush.
        tcflush(io::stdin(), FlushArg::TCIFLUSH).ok();
        write!(io::stdout(), "\n{choices}, n [REASON] denies, s skips: ").and_then(|()| io::stdout().flush())?;
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            return Ok(false);
        }
        let digest = approval.get("digest");
        let (verb, body) = match Answer::read(&line) {
            Some(Answer::Approve { span }) => ("approve", json!({"digest": digest, "for": span})),
            Some(Answer::Deny { reason }) => ("deny", json!({"digest": digest, "reason": reason})),
            Some(Answer::Skip) => return Ok(true),
            None => continue,
        };
        match client.call(Method::POST, &target(&["approvals", &text(approval, "/id"), verb], []), Some(&body)).await {
            Ok(decided) => return Ok(io::stdout().write_all(words::outcome(&decided).as_bytes()).map(|()| true)?),
            Err(failure) => {
                say(&failure);
                if failure.downcast_ref().is_none_or(|it: &Refused| it.status != http::StatusCode::BAD_REQUEST) {
                    return Ok(true);
                }
            }
        }
    }
}

impl<'a> Answer<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let (word, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        match (word.to_ascii_lowercase().as_str(), rest.trim()) {
            ("y" | "yes", "") => Some(Self::Approve { span: None }),
            ("n" | "no", reason) => Some(Self::Deny { reason }),
            ("s" | "skip", "") => Some(Self::Skip),
            (_, "") if word.starts_with(|c: char| c.is_ascii_digit()) => Some(Self::Approve { span: Some(word) }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_answer_approves() {
        assert_eq!(Answer::read("Y\r\n"), Some(Answer::Approve { span: None }));
        assert_eq!(Answer::read(" 10m\n"), Some(Answer::Approve { span: Some("10m") }));
        assert_eq!(Answer::read("n  not on Friday\n"), Some(Answer::Deny { reason: "not on Friday" }));
        for unclear in ["\n", "y not this one\n", "ok\n", "10 m\n"] {
            assert_eq!(Answer::read(unclear), None, "{unclear}");
        }
    }
}
