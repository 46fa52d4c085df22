//! `--secret` and `--allow`.

use tollkeep_matchers::{
    Draft, Grant, HostPattern,
    document::{Node, Problem},
};
use tollkeep_vault_adapters::{Location, Origin};

use super::{
    RunOptions, SecretConfig,
    loader::{Loader, bindings},
    sandboxes::SHARED_VARIABLE_HELP,
    secrets::{default_slots, is_variable},
};

const FORM: &str = "write VARIABLE@HOST[,HOST], with the variable's name and no `$`, as in GH_TOKEN@api.github.com";

/// The secret of one or more `--secret` flags.
pub(super) struct Flagged {
    secret: SecretConfig,
    /// Its name in the first flag.
    place: Node,
    /// Its hosts as they were written, with any port.
    targets: Vec<Node>,
}

impl Loader {
    /// Adds the flags' secrets to the configuration, and their rules to `draft`.
    pub(super) fn flags(&mut self, options: &RunOptions<'_>, draft: &mut Draft) -> Vec<Flagged> {
        let mut flagged: Vec<Flagged> = Vec::new();
        for text in options.secrets {
            let Some(new) = self.report.keep(secret(&Node::flag("--secret", text))) else { continue };
            match flagged.iter_mut().find(|earlier| earlier.secret.name == new.secret.name) {
                Some(earlier) => {
                    earlier.secret.hosts.extend(new.secret.hosts);
                    earlier.targets.extend(new.targets);
                }
                None => flagged.push(new),
            }
        }
        for Flagged { secret, place, .. } in &flagged {
            let added = self.add_secret(secret.clone(), place);
            self.report.keep(added);
        }

        let mut rules: Vec<Node> = options.allow.iter().map(|text| Node::flag("--allow", text)).collect();
        if rules.is_empty() && options.grant.is_none() {
            let mut seen = std::collections::HashSet::new();
            let targets = flagged.iter().flat_map(|each| &each.targets);
            rules.extend(targets.filter(|target| seen.insert(target.text().unwrap_or_default())).cloned());
        }
        let secrets = bindings(flagged.iter().map(|each| &each.secret));
        for rule in &rules {
            self.report.keep(draft.allow(rule, &secrets));
        }
        flagged
    }

    pub(super) fn warn_about_secrets(&mut self, flagged: &[Flagged], grant: &Grant) {
        for Flagged { secret, place, .. } in flagged {
            if !grant.secrets().any(|name| name == secret.name) {
                let help = format!("add an --allow for its host, or `secret: {}` to a rule of the grant", secret.name);
                self.report.warn(place.problem(format!("no rule uses the secret {}", secret.name)).help(help));
            }
        }
        if let Some(message) = self.shared_variable(grant) {
            self.report.warn(Problem::in_file("secrets", message).help(SHARED_VARIABLE_HELP));
        }
    }
}

fn secret(flag: &Node) -> Result<Flagged, Problem> {
    // Until the flag is known to hold a name, all of it may be a secret that the shell expanded.
    let (name, hosts) = flag
        .text()?
        .split_once('@')
        .filter(|(name, hosts)| names_a_variable(name) && !hosts.contains('@'))
        .ok_or_else(|| {
            flag.conceal();
            flag.problem("expected the name of a variable that is set, then `@` and its hosts").help(FORM)
        })?;
    let targets: Vec<Node> = hosts.split(',').map(|host| flag.part(host.trim().trim_end_matches('/'))).collect();
    let secret = SecretConfig {
        name: name.into(),
        origin: Origin::Stored(Location::Env(name.into())),
        env: Some(name.into()),
        hosts: targets.iter().map(host).collect::<Result<_, _>>()?,
        slots: default_slots(),
        inject: None,
        placeholder: None,
        plain_http: false,
        tokens: super::Tokens::default(),
    };
    Ok(Flagged { secret, place: flag.part(name), targets })
}

/// An unset name in capitals is left to fail when the secret is read, where the message can name it.
fn names_a_variable(name: &str) -> bool {
    is_variable(name) && (!name.contains(char::is_lowercase) || std::env::var_os(name).is_some())
}

/// A secret is bound to a host on every port. A port here only goes into the rule that the flag may imply.
fn host(target: &Node) -> Result<HostPattern, Problem> {
    let text = target.text()?;
    if text.starts_with("http://") {
        let problem = target.problem("--secret sends a secret over https only");
        return Err(problem.help("for plain HTTP, define the secret in a file, with `plain_http: allow`"));
    }
    let text = text.strip_prefix("https://").unwrap_or(text);
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && (!host.contains(':') || host.ends_with(']')) => host,
        _ => text,
    };
    target.part(host).host_pattern()
}
