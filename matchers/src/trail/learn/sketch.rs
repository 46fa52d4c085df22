//! Gathers what is wanted into as few rules as allow it. Merging never allows a combination that was not seen, except
//! that a protocol's calls at one place share their secrets and HTTP methods.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Endpoint, Scheme, Tunnel,
    document::Yaml,
    protocol::{Pick, Protocol},
};

/// More than a reviewer reads.
const MANY_PATHS: usize = 30;

/// One thing that a rule should allow.
#[derive(Clone)]
pub(super) struct Wish {
    pub(super) to: Endpoint,
    pub(super) kind: Kind,
    pub(super) tally: Tally,
}

#[derive(Clone)]
pub(super) enum Kind {
    Tunnel(Tunnel),
    Plain(Head),
    /// With the realm that sets its rule apart, where the path does not.
    Call(Head, Protocol, Option<String>, Option<Pick>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head {
    pub(super) scheme: Scheme,
    /// A pattern.
    pub(super) path: String,
    pub(super) method: String,
    pub(super) is_socket: bool,
}

/// What adds up when wishes are merged.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) secrets: BTreeSet<String>,
    /// Sentences for the reviewer.
    pub(super) notes: BTreeSet<String>,
}

pub(super) struct Learned {
    pub(super) to: Endpoint,
    pub(super) rule: Yaml,
    pub(super) tally: Tally,
}

#[derive(Default)]
pub(super) struct Sketch {
    tunnels: BTreeMap<Endpoint, (Tunnel, Tally)>,
    plain: BTreeMap<(Endpoint, Head), Tally>,
    /// By the realm, or else the path.
    places: BTreeMap<(Endpoint, Scheme, Protocol, String), Place>,
}

#[derive(Default)]
struct Place {
    shape: Shape,
    paths: BTreeSet<String>,
    picks: BTreeSet<Pick>,
    /// Some request there was an MCP message, and not just a stream.
    is_posted_to: bool,
    tally: Tally,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    methods: BTreeSet<String>,
    is_socket: bool,
}

impl Wish {
    /// Rules that claim what it would. Upkeep may have no rule alone, and yet adds its path to another's.
    pub(super) fn claim(&self) -> Vec<Learned> {
        if let Kind::Call(head, protocol, None, None) = &self.kind {
            let place = (Shape::default(), BTreeSet::from([head.path.clone()]));
            let calls = Some((protocol.key(), Yaml::map()));
            return vec![request_rule(self.to.clone(), head.scheme, place, calls, Tally::default())];
        }
        let mut alone = Sketch::default();
        alone.add(self.clone());
        alone.finish()
    }
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.secrets.extend(other.secrets);
        self.notes.extend(other.notes);
    }
}

impl Sketch {
    pub(super) fn add(&mut self, Wish { to, kind, tally }: Wish) {
        match kind {
            Kind::Tunnel(kind) => {
                let (own, all) = self.tunnels.entry(to).or_insert((kind, Tally::default()));
                *own = if kind == Tunnel::Tcp { kind } else { *own };
                all.add(tally);
            }
            Kind::Plain(head) => self.plain.entry((to, head)).or_default().add(tally),
            Kind::Call(head, protocol, realm, pick) => {
                let name = realm.clone().unwrap_or_else(|| head.path.clone());
                let place = self.places.entry((to, head.scheme, protocol, name)).or_default();
                place.is_posted_to |= head.method == "POST";
                if realm.is_none() {
                    place.paths.insert(head.path);
                    // MCP's own rule holds it to POST, its stream and the end of its session.
                    place.shape.methods.extend((protocol != Protocol::Mcp).then_some(head.method));
                }
                place.shape.is_socket |= head.is_socket;
                place.picks.extend(pick);
                place.tally.add(tally);
            }
        }
    }

    /// Takes a WebSocket's handshake, if there is a rule for its messages.
    pub(super) fn add_handshake(&mut self, wish: &Wish) -> bool {
        let Kind::Plain(head @ Head { is_socket: true, .. }) = &wish.kind else { return false };
        let key = |protocol| (wish.to.clone(), head.scheme, protocol, head.path.clone());
        let mut keys = Protocol::ALL.into_iter().map(key);
        let key = keys.find(|key| self.places.get(key).is_some_and(|place| place.shape.is_socket));
        key.and_then(|key| self.places.get_mut(&key)).map(|place| place.tally.add(wish.tally.clone())).is_some()
    }

    pub(super) fn finish(mut self) -> Vec<Learned> {
        self.join_streams();
        let places = self.places.into_iter().filter_map(|((to, scheme, protocol, _), place)| {
            let calls = (protocol.key(), Yaml::any_of(protocol.merge(place.picks))?);
            Some(request_rule(to, scheme, (place.shape, place.paths), Some(calls), place.tally))
        });
        let tunnels = self.tunnels.into_iter().map(|(to, (kind, tally))| {
            let rule =
                Yaml::map().with("host", to.host.to_string()).with("port", to.port).with("tunnel", kind.as_str());
            Learned { to, rule, tally }
        });
        places.chain(plain_rules(self.plain)).chain(tunnels).collect()
    }

    /// MCP's oldest transport posts to one path and listens on another, whose rule says which tools are listed.
    fn join_streams(&mut self) {
        let streams: Vec<_> = self
            .places
            .extract_if(.., |(_, _, protocol, _), place| *protocol == Protocol::Mcp && !place.is_posted_to)
            .collect();
        for (key, stream) in streams {
            let (to, scheme, protocol, _) = key.clone();
            let beside = self.places.range_mut((to, scheme, protocol, String::new())..);
            let beside = beside.take_while(|(other, _)| (&other.0, other.1, other.2) == (&key.0, key.1, key.2));
            let shared = |path: &str| path.bytes().zip(key.3.bytes()).take_while(|(a, b)| a == b).count();
            match beside.max_by_key(|(other, _)| shared(&other.3)) {
                Some((_, place)) => {
                    place.paths.extend(stream.paths);
                    place.tally.add(stream.tally);
                }
                None => drop(self.places.insert(key, stream)),
            }
        }
    }
}

/// First the methods of each path are joined, and then the paths that have the same methods.
fn plain_rules(requests: BTreeMap<(Endpoint, Head), Tally>) -> impl Iterator<Item = Learned> {
    let mut by_path = BTreeMap::<_, (BTreeSet<String>, Tally)>::new();
    for ((to, Head { scheme, path, method, is_socket }), tally) in requests {
        let (methods, all) = by_path.entry((to, scheme, is_socket, tally.secrets.clone(), path)).or_default();
        methods.insert(method);
        all.add(tally);
    }
    let mut by_methods = BTreeMap::<_, (BTreeSet<String>, Tally)>::new();
    for ((to, scheme, is_socket, secrets, path), (mut methods, tally)) in by_path {
        if methods.contains("GET") {
            methods.remove("HEAD");
        }
        let (paths, all) = by_methods.entry((to, scheme, Shape { methods, is_socket }, secrets)).or_default();
        paths.insert(path);
        all.add(tally);
    }
    let rules = by_methods.into_iter();
    rules.map(|((to, scheme, shape, _), (paths, tally))| request_rule(to, scheme, (shape, paths), None, tally))
}

fn request_rule(
    to: Endpoint,
    scheme: Scheme,
    (shape, paths): (Shape, BTreeSet<String>),
    calls: Option<(&str, Yaml)>,
    mut tally: Tally,
) -> Learned {
    tally
        .notes
        .extend((paths.len() > MANY_PATHS).then(|| "If this is a package registry, a preset is shorter.".into()));
    let rule = Yaml::map()
        .with("host", to.host.to_string())
        .with_some("scheme", (scheme == Scheme::Http).then(|| scheme.as_str()))
        .with_some("port", (to.port != scheme.default_port()).then_some(to.port))
        .with_some("methods", Yaml::any_of(shape.methods))
        .with_some("path", Yaml::any_of(paths))
        .with_some("websocket", shape.is_socket.then_some("allow"));
    let rule = calls.into_iter().fold(rule, |rule, (key, selectors)| rule.with(key, selectors));
    Learned { to, rule: rule.with_some("secret", Yaml::any_of(&tally.secrets)), tally }
}
