//! Denials as they happen, for the program that embeds the gateway.

use memchr::memmem;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Audit, Feed, Interest, Item};

/// The audit records of refused requests and connections. A reader that falls behind misses some, and delays nobody.
pub struct Denials {
    audit: Audit,
    feed: Feed,
    draining: CancellationToken,
}

impl Denials {
    pub(crate) fn new(audit: Audit, draining: CancellationToken) -> Self {
        Self { feed: everything(&audit), audit, draining }
    }

    /// `None` once the gateway drains. Lookups are left out, since a search list makes several for each name.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(Item::Lines(lines)) = self.draining.run_until_cancelled(self.feed.recv()).await? else {
                self.feed = everything(&self.audit);
                tokio::task::yield_now().await;
                continue;
            };
            // Most records are of allowed requests, and are not worth parsing.
            let first = lines
                .split(|&byte| byte == b'\n')
                .next()
                .filter(|line| memmem::find(line, br#""action_id":2"#).is_some());
            let record = first.and_then(|line| serde_json::from_slice::<Value>(line).ok());
            let is_denial = |record: &Value| {
                record.get("action_id") == Some(&2.into())
                    && record.get("status_code").is_some()
                    && matches!(record.get("class_uid").and_then(Value::as_u64), Some(4001 | 4002))
            };
            if let Some(record) = record.filter(is_denial) {
                return Some(record);
            }
        }
    }
}

fn everything(audit: &Audit) -> Feed {
    audit.watch(Interest { tenant: None, sandbox: None })
}
