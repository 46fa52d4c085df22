//! The sandboxes that a configuration lists, kept in step with it. A new configuration is taken whole or not at all.

mod stored;

use std::{collections::BTreeMap, fs::File, path::Path, sync::Arc};

use self::stored::Stored;
use crate::{
    Error, Gateway, Sandbox, StateDir, Summary,
    attach::{Attach, Door, DoorError, Doors, Platform},
    audit::LogFile,
    bound::Since,
    broker::Bindings,
    config::{Config, FixedSandbox},
    policy::{Policy, Terms},
    settings::Settings,
};

/// A gateway that serves the fixed sandboxes of a configuration.
pub struct Server {
    gateway: Gateway,
    doors: Doors,
    common_variables: Vec<(String, String)>,
    running: BTreeMap<String, Running>,
    _claim: File,
}

struct Running {
    attach: Attach,
    door: Door,
    sandbox: Sandbox,
}

/// A sandbox's part of a new configuration, with everything that can fail already done.
struct Prepared<'a> {
    wanted: &'a FixedSandbox,
    stored: Stored,
    policy: Policy,
    change: Change,
}

enum Change {
    Stays,
    Moves(Door),
    /// To where another sandbox is, which has to leave first.
    Succeeds,
}

impl Server {
    /// Starts serving `config`, which `gateway` was started with. Every sandbox gets `common_variables` beside its own.
    pub fn start(
        gateway: Gateway,
        config: &Config,
        platform: Arc<dyn Platform>,
        common_variables: Vec<(String, String)>,
    ) -> Result<Self, Error> {
        let claim = gateway.state.claim_for_serving()?;
        let mut server =
            Self { gateway, doors: Doors::new(platform), common_variables, running: BTreeMap::new(), _claim: claim };
        server.apply(config, server.gateway.settings.clone())?;
        Ok(server)
    }

    /// Takes a new configuration, reads the secrets again and reopens the log. On an error the old one stays in force.
    pub async fn reload(&mut self, config: &Config, audit_file: &Path) -> Result<(), Error> {
        let log = LogFile::open(audit_file)?;
        let settings =
            Settings::load(config, &self.gateway.state, &self.gateway.system_roots, Some(&self.gateway.settings))
                .await?;
        self.apply(config, settings.into())?;
        self.gateway.audit.switch_to(log);
        Ok(())
    }

    /// The gateway, under the configuration in force.
    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// Each sandbox's name, and what it is attached to.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, String)> {
        let place = |running: &Running| running.door.address().map_or(running.attach.to_string(), |at| at.to_string());
        self.running.iter().map(move |(name, running)| (name.as_str(), place(running)))
    }

    /// A sentence for each granted secret that could not be read.
    pub fn secret_problems(&self) -> Vec<String> {
        let policies = self.running.values().map(|running| running.sandbox.0.policy());
        let mut problems: Vec<_> = policies.flat_map(|policy| self.gateway.secret_problems(&policy.grant)).collect();
        problems.sort();
        problems.dedup();
        problems
    }

    /// Stops accepting, and gives what is in flight the time that `limits.drain` allows.
    pub async fn drain(self) -> Summary {
        drop(self.running);
        let grace = self.gateway.settings.limits.drain;
        self.gateway.shut_down(grace).await
    }

    fn apply(&mut self, config: &Config, settings: Arc<Settings>) -> Result<(), Error> {
        let state = self.gateway.state.clone();
        let _lock = state.lock()?;
        let prepared = config.sandboxes.iter().map(|wanted| self.prepare(wanted, &settings));
        let mut prepared = prepared.collect::<Result<Vec<_>, _>>()?;
        for Prepared { wanted, stored, .. } in &mut prepared {
            stored.write(&state, &wanted.name)?;
        }

        self.gateway.settings = settings;
        let mut before = std::mem::take(&mut self.running);
        let mut added = Vec::new();
        for Prepared { wanted, policy, change, .. } in prepared {
            match change {
                Change::Moves(door) => added.push((wanted, policy, Some(door))),
                Change::Succeeds => added.push((wanted, policy, None)),
                Change::Stays => {
                    if let Some((name, running)) = before.remove_entry(&wanted.name) {
                        running.sandbox.0.update(policy);
                        self.running.insert(name, running);
                    }
                }
            }
        }
        // An address that changes hands is closed to its old sandbox before the new one accepts on it.
        for (name, ended) in before {
            ended.sandbox.0.close();
            if !config.sandboxes.iter().any(|wanted| wanted.name == name) {
                // If this fails the name keeps its placeholders, which are worth nothing by themselves.
                Stored::remove(&state, &name).ok();
            }
        }
        let attach = |(wanted, policy, door): (&FixedSandbox, _, Option<Door>)| {
            let mut door = door.map_or_else(|| self.doors.open(&wanted.attach, None), Ok).map_err(failed(wanted))?;
            let sandbox = Sandbox::new(&self.gateway, policy);
            door.serve(&sandbox);
            self.running.insert(wanted.name.clone(), Running { attach: wanted.attach.clone(), door, sandbox });
            Ok(())
        };
        added.into_iter().map(attach).collect::<Vec<_>>().into_iter().collect()
    }

    fn prepare<'a>(&self, wanted: &'a FixedSandbox, settings: &Arc<Settings>) -> Result<Prepared<'a>, Error> {
        let mut stored = provision(&self.gateway.state, wanted, settings, &self.common_variables)?;
        let unmoved = self.running.get(&wanted.name).filter(|running| running.attach == wanted.attach);
        let mut change = Change::Stays;
        if unmoved.is_none() {
            change = match self.doors.open(&wanted.attach, None) {
                Err(DoorError::Taken(_)) => Change::Succeeds,
                door => Change::Moves(door.map_err(failed(wanted))?),
            };
            if let Change::Moves(door) = &change {
                stored.proxy = stored.proxy.and(door.address());
            }
            stored.generation += 1;
        }
        let before = unmoved.map(|running| running.sandbox.0.policy());
        // A grant that is the same as before keeps its revision and its deadline.
        let (revision, since) = match &before {
            Some(same) if same.grant.fingerprint() == wanted.grant.fingerprint() => (same.subject.revision, same.since),
            other => (other.as_ref().map_or(1, |other| other.subject.revision + 1), Since::now()),
        };
        let terms = Terms {
            sandbox: &wanted.name,
            generation: stored.generation,
            grant: wanted.grant.clone(),
            revision,
            since,
            bounds: Vec::new(),
            history: before.as_ref().map(|before| before.history.clone()).unwrap_or_default(),
            placeholders: &stored.placeholders,
            settings,
            audit: &self.gateway.audit,
        };
        let policy = Policy::new(terms, before.as_deref())?;
        Ok(Prepared { wanted, stored, policy, change })
    }
}

fn failed(wanted: &FixedSandbox) -> impl FnOnce(DoorError) -> Error {
    |source| Error::Attach { sandbox: wanted.name.clone(), source }
}

impl Gateway {
    /// Gives the fixed sandbox `name` its placeholders, ahead of any [`Server`], for [`StateDir::environment`] to read.
    pub fn provision(&self, config: &Config, name: &str, common_variables: &[(String, String)]) -> Result<(), Error> {
        let wanted = config.sandboxes.iter().find(|sandbox| sandbox.name == name);
        let wanted = wanted.ok_or_else(|| Error::UnknownSandbox(name.into()))?;
        let _lock = self.state.lock()?;
        provision(&self.state, wanted, &self.settings, common_variables)?.write(&self.state, name)
    }
}

impl StateDir {
    /// What the fixed sandbox `name` needs in its environment: placeholders, trust files and proxy settings.
    pub fn environment(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        Stored::read(self, name)?.map(Stored::environment).ok_or_else(|| Error::UnknownSandbox(name.into()))
    }
}

/// What is stored for `wanted`, brought up to date. A placeholder is kept even while the grant leaves its secret out.
fn provision(
    state: &StateDir,
    wanted: &FixedSandbox,
    settings: &Settings,
    common_variables: &[(String, String)],
) -> Result<Stored, Error> {
    let mut stored = Stored::read(state, &wanted.name)?.unwrap_or_default();
    let granted = settings
        .secrets
        .iter()
        .filter(|secret| wanted.grant.secrets().any(|name| secret.config.rule_names() == [name]));
    Bindings::issue(&mut stored.placeholders, granted)?;
    let mut issued = settings.secrets.clone();
    issued.retain(|secret| stored.placeholders.contains_key(&secret.config.name));
    let bindings = Bindings::new(&issued, &stored.placeholders, &wanted.grant);
    stored.variables = bindings.variables(&wanted.grant);
    stored.add_logins(state, &wanted.name, bindings.login_copies())?;
    stored.variables.extend(common_variables.iter().cloned());
    (stored.proxy, stored.password) = match wanted.attach.clone() {
        Attach::Proxy { address, password } if address.port() == 0 => (stored.proxy.or(Some(address)), password),
        Attach::Proxy { address, password } => (Some(address), password),
        _ => (None, None),
    };
    Ok(stored)
}
