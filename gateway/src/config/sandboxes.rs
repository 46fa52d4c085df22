//! The `sandboxes` section: each fixed sandbox's grant and way in.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use tollkeep_matchers::{
    Draft, Grant,
    document::{Node, Problem},
};

use super::{
    Attach, FixedSandbox,
    loader::{File, Loader},
};

impl Loader {
    pub(super) fn sandboxes(&mut self, section: &Node, file: &File) {
        let mut grants = HashMap::new();
        for (name, node) in self.report.keep(section.entries()).unwrap_or_default() {
            let added = self.sandbox(name, node, file, &mut grants);
            self.report.keep(added);
        }
    }

    /// `grants` holds the files read so far, so that one which sandboxes share is read and reported once.
    fn sandbox(
        &mut self,
        name: &Node,
        node: &Node,
        file: &File,
        grants: &mut HashMap<PathBuf, Option<Arc<Grant>>>,
    ) -> Result<(), Problem> {
        let name = name.name()?.to_owned();
        let fields = node.fields("a sandbox", &["grant", "attach"])?;
        let attach = self.attach(fields.require("attach", "{proxy: \"127.0.0.1:3128\"}")?)?;
        let place = fields.require("grant", "grant.yaml")?;
        let path = file.path(place).map_err(|problem| problem.help("give the path of the grant's file"))?;
        if !grants.contains_key(&path) {
            let bytes = self.read(&path).map_err(|error| {
                let problem = place.problem(format!("cannot read {}: {error}", path.display()));
                problem.help("a relative path starts at this file's folder")
            })?;
            let grant = self.parse(&path, &bytes).and_then(|file| self.sandbox_grant(&file));
            grants.insert(path.clone(), grant.map(Arc::new));
        }
        if let Some(grant) = grants.get(&path).cloned().flatten() {
            self.warn_of_shared_variables(&grant, place);
            self.config.sandboxes.push(FixedSandbox { name, grant, attach });
        }
        Ok(())
    }

    fn sandbox_grant(&mut self, file: &File) -> Option<Grant> {
        let fields = self.top_level(file, "a sandbox's grant", &Draft::KEYS, "move it into the configuration")?;
        let draft = self.draft(fields, file);
        self.compile(draft)
    }

    fn warn_of_shared_variables(&mut self, grant: &Grant, place: &Node) {
        if let Some(message) = self.shared_variable(grant) {
            self.report.warn(place.problem(message).help(SHARED_VARIABLE_HELP));
        }
    }

    /// Describes two of a grant's secrets that want the same variable, if there are any.
    pub(super) fn shared_variable(&self, grant: &Grant) -> Option<String> {
        let used: Vec<&str> = grant.secrets().collect();
        let mut owners = HashMap::new();
        self.config.secrets.iter().filter(|secret| used.binary_search(&secret.name.as_str()).is_ok()).find_map(
            |secret| {
                let variable = secret.env.as_ref()?;
                let earlier = owners.insert(variable, &secret.name)?;
                Some(format!("the secrets `{earlier}` and `{}` both put their placeholder in {variable}", secret.name))
            },
        )
    }

    fn attach(&mut self, node: &Node) -> Result<Attach, Problem> {
        let fields = node.fields("`attach`", &["proxy", "transparent"])?;
        let (place, attach): (_, fn(SocketAddr) -> Attach) = match (fields.get("proxy"), fields.get("transparent")) {
            (Some(place), None) => (place, Attach::Proxy),
            (None, Some(place)) => (place, Attach::Transparent),
            _ => return Err(node.problem("a sandbox has one way in").help("give either `proxy` or `transparent`")),
        };
        let address = listen_address(place)?;
        if let Some(other) = self.config.sandboxes.iter().find(|other| collide(other.attach, address)) {
            let problem = place.problem(format!("the sandbox {} already listens there", other.name));
            return Err(problem.help("the address is a sandbox's identity, so give each a port of its own"));
        }
        if matches!(attach(address), Attach::Proxy(_)) && !address.ip().to_canonical().is_loopback() {
            let problem = place.problem(format!("the proxy on {address} is not on loopback"));
            self.report.warn(problem.help("whoever can reach it gets this sandbox's grant and the use of its secrets"));
        }
        Ok(attach(address))
    }
}

pub(super) const SHARED_VARIABLE_HELP: &str = "a variable holds one value: give each secret its own `env`";

fn listen_address(node: &Node) -> Result<SocketAddr, Problem> {
    let text = node.text()?.trim();
    let on_localhost = || Some((Ipv4Addr::LOCALHOST, text.strip_prefix("localhost:")?.parse::<u16>().ok()?).into());
    text.parse().ok().or_else(on_localhost).ok_or_else(|| {
        node.problem("this is not an address and a port").help("write it like \"127.0.0.1:3128\" or \"[::1]:3128\"")
    })
}

fn collide(attach: Attach, b: SocketAddr) -> bool {
    let (Attach::Proxy(a) | Attach::Transparent(a)) = attach;
    // `[::]` takes IPv4 connections too.
    let takes = |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() != 0
        && a.port() == b.port()
        && (a.ip().to_canonical() == b.ip().to_canonical() || takes(a, b) || takes(b, a))
}
