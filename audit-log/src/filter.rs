//! Which records are wanted.

use memchr::memmem;

use crate::{Entry, Outcome};

/// A record must meet every condition that is set. The default takes all but checkpoints.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// A sandbox's name or id.
    pub sandbox: Option<String>,
    /// A tenant's name.
    pub tenant: Option<String>,
    /// A task's name.
    pub task: Option<String>,
    /// A name in any letter case, an address, or `*.example.com` for every name under that one.
    pub host: Option<String>,
    /// A secret's name.
    pub secret: Option<String>,
    /// A request's id, for its record and those about it.
    pub id: Option<String>,
    /// Any of these.
    pub outcomes: Vec<Outcome>,
    /// The earliest time, in milliseconds since 1970.
    pub since: Option<u64>,
    /// The latest time.
    pub until: Option<u64>,
}

impl Filter {
    /// The line's record, if it is wanted. Most lines that are not are turned down without being parsed.
    pub fn select<'a>(&self, line: &'a [u8]) -> Option<Entry<'a>> {
        // JSON may spell other characters in more than one way.
        let is_plain = |text: &&str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
        let texts = [&self.id, &self.task, &self.sandbox, &self.secret, &self.tenant];
        let mut texts = texts.into_iter().filter_map(Option::as_deref).filter(is_plain);
        let may_match = leading_time(line).is_none_or(|time| self.spans(time))
            && texts.all(|text| memmem::find(line, text.as_bytes()).is_some());
        may_match.then(|| Entry::parse(line))?.filter(|entry| self.matches(entry))
    }

    /// Whether the record is wanted.
    pub fn matches(&self, entry: &Entry<'_>) -> bool {
        let is =
            |wanted: &Option<String>, found: &[Option<&str>]| wanted.is_none() || found.contains(&wanted.as_deref());
        (if self.outcomes.is_empty() { !entry.is_checkpoint() } else { self.outcomes.contains(&entry.outcome()) })
            && self.spans(entry.time())
            && is(&self.sandbox, &[entry.sandbox(), entry.sandbox_id()])
            && is(&self.tenant, &[entry.tenant()])
            && is(&self.task, &[entry.task()])
            && is(&self.id, &[entry.uid(), entry.correlation_uid()])
            && self.secret.as_ref().is_none_or(|wanted| entry.secrets().any(|secret| secret == wanted))
            && (self.host.as_ref())
                .is_none_or(|wanted| entry.host().into_iter().chain(entry.ip()).any(|host| is_host(wanted, host)))
    }

    fn spans(&self, time: u64) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until)
    }
}

pub(crate) fn leading_time(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(br#"{"time":"#)?.split(|&byte| byte == b',').next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn is_host(wanted: &str, host: &str) -> bool {
    let (wanted, host) = (wanted.trim_end_matches('.').trim_matches(['[', ']']), host.trim_end_matches('.'));
    let ending = wanted.trim_start_matches('*');
    let start = if ending.len() < wanted.len() { host.len().saturating_sub(ending.len()) } else { 0 };
    host.get(start..).is_some_and(|rest| rest.eq_ignore_ascii_case(ending))
}
