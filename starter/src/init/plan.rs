//! The grant in the making.

use std::collections::{BTreeMap, BTreeSet};

use tollkeep_matchers::document::{Yaml, YamlFile};

use super::{Proposal, Start, Wishes, url::Url};
use crate::fault;

#[derive(Default)]
pub(super) struct Plan {
    entries: Vec<Entry>,
    /// Each with its keys but `hosts`, and those.
    secrets: BTreeMap<String, (Yaml, BTreeSet<String>)>,
    brokered: BTreeSet<String>,
    advice: Vec<String>,
}

struct Entry {
    comment: String,
    rule: Yaml,
    is_on: bool,
}

impl Plan {
    /// A rule that the gateway would refuse is left out, and the error says why.
    pub(super) fn try_allow(&mut self, comment: &str, rule: Yaml) -> Result<(), String> {
        fault("allow", &rule).map_or(Ok(()), Err)?;
        self.entries.push(Entry { comment: comment.into(), rule, is_on: true });
        Ok(())
    }

    pub(super) fn allow(&mut self, comment: &str, rule: Yaml) {
        if let Err(fault) = self.try_allow(comment, rule) {
            self.advise(format!("{comment} It is left out: {fault}."));
        }
    }

    /// Writes a rule commented out, for the user to switch on.
    pub(super) fn offer(&mut self, comment: &str, rule: Yaml) {
        if fault("allow", &rule).is_none() {
            self.advise(comment);
            self.entries.push(Entry { comment: comment.into(), rule, is_on: false });
        }
    }

    pub(super) fn advise(&mut self, advice: impl Into<String>) {
        let advice = advice.into();
        if !self.advice.contains(&advice) {
            self.advice.push(advice);
        }
    }

    /// Defines a secret, or binds it to more hosts, and returns its name. One source is one secret, since a variable
    /// can hold only one placeholder.
    pub(super) fn secret(&mut self, name: &str, keys: Yaml, hosts: &[&str]) -> String {
        let same = self.secrets.iter().find(|(_, (own, _))| source(own) == source(&keys)).map(|(own, _)| own.clone());
        let mut names = std::iter::once(name.to_owned()).chain((2_u32..).map(|number| format!("{name}-{number}")));
        let name = same.or_else(|| names.find(|free| !self.secrets.contains_key(free))).unwrap_or_default();
        let (_, bound) = self.secrets.entry(name.clone()).or_insert((keys, BTreeSet::new()));
        bound.extend(hosts.iter().map(|host| (*host).into()));
        name
    }

    /// The keys of a secret that is read from a variable.
    pub(super) fn variable(&mut self, name: &str) -> Yaml {
        self.brokered.insert(name.into());
        Yaml::map().with("from", format!("env:{name}"))
    }

    pub(super) fn brokers(&self, variable: &str) -> bool {
        self.brokered.contains(variable)
    }

    /// Says what else it takes to reach `url`.
    pub(super) fn advise_on(&mut self, url: &Url) {
        let host = &url.host;
        if url.is_local() {
            self.advise(format!("{host} looks private: add it to `network.private`, or use `run --host-port`."));
        }
        if url.was_cut {
            self.advise(format!("The URL for {host} is cut where its path looked like a token. Narrow it again."));
        }
    }

    pub(super) fn finish(mut self, wishes: &Wishes<'_>) -> Proposal {
        let (name, ttl) = match wishes.start {
            Some(Start::Claude) => ("claude", "8h"),
            Some(Start::Codex) => ("codex", "8h"),
            Some(Start::Ci) => ("ci", "1h"),
            None => ("task", "8h"),
        };
        if !self.entries.iter().any(|entry| entry.is_on) {
            self.advise("The grant allows nothing yet. Run your job under it: each denial says what to add.");
        }
        let mut file = YamlFile::default();
        file.comment("What a command may do under `tollkeep run --grant FILE`. All else is denied.");
        file.comment("`tollkeep presets` lists each preset's options.");
        file.entry("version", 1_u16).entry("name", name).entry("ttl", ttl).section("allow");
        let mut last = "";
        for Entry { comment, rule, is_on } in &self.entries {
            if std::mem::replace(&mut last, comment) != comment {
                file.comment(comment);
            }
            if *is_on {
                file.item(rule)
            } else {
                file.disabled_item(rule)
            };
        }
        if !self.secrets.is_empty() {
            file.end_section().comment("The command gets a placeholder for each, which works only at these hosts.");
            file.section("secrets");
        }
        for (name, (keys, hosts)) in self.secrets {
            file.entry(&name, keys.with("hosts", Yaml::list(hosts)));
        }
        Proposal { grant: format!("# yaml-language-server: $schema={}\n{file}", wishes.schema), advice: self.advice }
    }
}

fn source(keys: &Yaml) -> Option<&Yaml> {
    let Yaml::Map(entries) = keys else { return None };
    entries.iter().find(|(key, _)| key == "from").map(|(_, from)| from)
}

pub(super) fn preset(name: &str, arguments: Yaml, secret: Option<String>) -> Yaml {
    let arguments = Some(arguments).filter(|arguments| *arguments != Yaml::map());
    Yaml::map().with("preset", name).with_some("with", arguments).with_some("secret", secret)
}
