//! Where the grant expects git to use a secret, so that a sandbox's git can be set up for it.

use std::sync::Arc;

use super::Grant;
use crate::{HostPattern, Scheme, protocol::Selector};

/// Repositories at one origin that a git rule allows with a secret.
#[derive(Debug)]
#[non_exhaustive]
pub struct GitRemote<'a> {
    /// How git reaches them.
    pub scheme: Scheme,
    /// Their hosts.
    pub host: &'a HostPattern,
    /// Their port.
    pub port: u16,
    /// Each of them is at or under one of these decoded paths, which have no outer slash.
    pub paths: Vec<String>,
    /// The secrets that the rule names.
    pub secrets: &'a [Arc<str>],
    /// Whether the rule allows more than fetching.
    pub writes: bool,
}

impl Grant {
    /// One for each host, origin and `git` of the allow rules that name a secret.
    pub fn git_remotes(&self) -> Vec<GitRemote<'_>> {
        let mut remotes = Vec::new();
        for rule in self.allow.rules().iter().filter(|rule| !rule.secrets.is_empty()) {
            let of_git = |selector: &Selector| match selector {
                Selector::Git(git) => Some((git.paths(), git.writes())),
                _ => None,
            };
            // An observed job has no git rules yet, and may use git on any host that is open to it.
            let is_whole_host = self.is_observing() && rule.selectors.is_empty() && rule.paths.is_empty();
            for (paths, writes) in
                rule.selectors.iter().filter_map(of_git).chain(is_whole_host.then(|| (vec![String::new()], true)))
            {
                for (host, (scheme, port)) in
                    rule.hosts.iter().flat_map(|host| rule.origins().map(move |it| (host, it)))
                {
                    let (paths, secrets) = (paths.clone(), rule.secrets.as_slice());
                    remotes.push(GitRemote { scheme, host, port, paths, secrets, writes });
                }
            }
        }
        remotes
    }
}
