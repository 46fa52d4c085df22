//! Who shares the gateway, and on what terms: `ceiling`, `tenants`, `admin`, and what is opened to tenants.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
};

use ipnet::IpNet;
use serde_json::{Value, json};
use tollkeep_matchers::{
    Grant, HostPattern,
    document::{
        Fields, Node, Problem,
        schema::{choices, entries, fields, integer, text, word},
    },
};

use super::{
    Places,
    attach::listen_address,
    loader::{File, Loader},
    places,
};

/// Stands for every tenant, in a list of them and as a key of `tenants`.
const EVERYONE: &str = "*";
/// Far more than one host runs, and about a gigabyte of memory.
const DEFAULT_SANDBOXES: usize = 100_000;
const DEFAULT_TENANT_SANDBOXES: usize = 10_000;
const MAX_SANDBOXES: usize = 10_000_000;
const PRIVILEGES: [(&str, Privilege); 3] = [
    ("ranges", Privilege::Ranges),
    ("foreign_credentials", Privilege::ForeignCredentials),
    ("new_credentials", Privilege::NewCredentials),
];

/// The SHA-256 of a bearer token. The configuration never holds the token itself.
pub(crate) type TokenHash = [u8; 32];

#[derive(Debug, Clone)]
pub(crate) struct Tenancy {
    /// Bounds every grant.
    pub(crate) ceiling: Option<Arc<Grant>>,
    /// `None` without a `tenants` section. The operator may then use any name.
    tenants: Option<BTreeMap<String, Arc<Tenant>>>,
    /// Whose each token is. `None` is the operator.
    pub(crate) tokens: HashMap<TokenHash, Option<String>>,
    /// By the name that rules use.
    pub(crate) secrets: HashMap<String, Sharing>,
    pub(crate) private: Vec<(Audience, (HostPattern, Vec<IpNet>))>,
    pub(crate) port: Option<AdminPort>,
    pub(crate) max_sandboxes: usize,
}

#[derive(Debug)]
pub(crate) struct Tenant {
    pub(crate) ceiling: Option<Arc<Grant>>,
    pub(crate) max_sandboxes: usize,
    /// Where its own calls may attach a sandbox.
    pub(crate) places: Places,
}

/// The tenants that something is open to.
#[derive(Debug, Clone, Default)]
pub(crate) struct Audience(Vec<String>);

#[derive(Debug, Clone, Default)]
pub(crate) struct Sharing {
    pub(crate) audience: Audience,
    pub(crate) privileges: Vec<Privilege>,
}

/// Something in a rule that could get a secret, or one as good, into the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Privilege {
    Ranges,
    ForeignCredentials,
    NewCredentials,
}

/// The admin API on TCP.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AdminPort {
    pub(crate) address: SocketAddr,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Default for Tenancy {
    fn default() -> Self {
        let (ceiling, tenants, tokens, secrets, private, port) = Default::default();
        Self { ceiling, tenants, tokens, secrets, private, port, max_sandboxes: DEFAULT_SANDBOXES }
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self { ceiling: None, max_sandboxes: DEFAULT_TENANT_SANDBOXES, places: Places::default() }
    }
}

impl Tenancy {
    /// `None` if there is a list of tenants, and it lacks this one.
    pub(crate) fn tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        let Some(tenants) = &self.tenants else { return Some(Arc::default()) };
        tenants.get(name).or_else(|| tenants.get(EVERYONE)).cloned()
    }
}

impl Audience {
    pub(crate) fn includes(&self, tenant: &str) -> bool {
        self.0.iter().any(|name| name == tenant || name == EVERYONE)
    }

    pub(super) fn read(fields: Fields<'_>) -> Result<Self, Problem> {
        fields.each("tenants", tenant_name).map(Self)
    }
}

impl Sharing {
    pub(super) const KEYS: [&str; 2] = ["tenants", "tenants_may"];

    pub(super) fn read(fields: Fields<'_>) -> Result<Self, Problem> {
        let privileges = fields.each("tenants_may", |node| node.word(&PRIVILEGES))?;
        Ok(Self { audience: Audience::read(fields)?, privileges })
    }

    pub(super) fn schemas() -> [(&'static str, &'static str, Value); 2] {
        let privileges = choices(word(&PRIVILEGES.map(|(word, _)| word)));
        [
            ("tenants", "The tenants whose grants may name it. \"*\" is all of them.", choices(text())),
            ("tenants_may", "What their rules may do with it, beyond sending it.", privileges),
        ]
    }
}

impl Privilege {
    pub(crate) fn as_str(self) -> &'static str {
        PRIVILEGES.iter().find(|(_, privilege)| *privilege == self).map_or("", |(word, _)| word)
    }
}

/// Hides what may be a token that was given in place of its hash, before any report can show its line.
pub(super) fn conceal(root: &Node) {
    let tenants = root.get("tenants").and_then(|section| section.entries().ok()).unwrap_or_default();
    for section in tenants.iter().map(|(_, tenant)| tenant).chain(root.get("admin")) {
        let entries = section.entries().unwrap_or_default().iter();
        entries.filter(|(key, _)| key.text().is_ok_and(|key| key.contains("token"))).for_each(|(_, it)| it.conceal());
    }
}

impl Loader {
    pub(super) fn tenancy(&mut self, fields: Fields<'_>, file: &File) {
        let ceiling = fields.read("ceiling", |place| self.grant_file(place, file));
        self.config.tenancy.ceiling = self.report.keep(ceiling).flatten().flatten();
        if let Some(section) = fields.get("tenants") {
            self.config.tenancy.tenants = Some(BTreeMap::new());
            for (name, node) in self.report.keep(section.entries()).unwrap_or_default() {
                let added = self.tenant(name, node, file);
                self.report.keep(added);
            }
        }
        let admin = fields.read("admin", |node| self.admin(node, file));
        self.report.keep(admin);
    }

    fn tenant(&mut self, key: &Node, node: &Node, file: &File) -> Result<(), Problem> {
        let name = tenant_name(key)?;
        let fields = node.fields("a tenant", &["token_sha256", "ceiling", "max_sandboxes", "attach"])?;
        if let Some(token) = fields.get("token_sha256").filter(|_| name == EVERYONE) {
            return Err(token.problem("a token belongs to one tenant").help("list that tenant by its name"));
        }
        self.tokens(fields, Some(&name))?;
        let tenant = Tenant {
            ceiling: fields.read("ceiling", |place| self.grant_file(place, file))?.flatten(),
            max_sandboxes: max_sandboxes(fields)?.unwrap_or(DEFAULT_TENANT_SANDBOXES),
            places: fields.read("attach", |node| Places::read(node, file))?.unwrap_or_default(),
        };
        self.config.tenancy.tenants.get_or_insert_default().insert(name, tenant.into());
        Ok(())
    }

    fn admin(&mut self, node: &Node, file: &File) -> Result<(), Problem> {
        let fields = node.fields("`admin`", &["listen", "certificate", "key", "token_sha256", "max_sandboxes"])?;
        self.tokens(fields, None)?;
        self.config.tenancy.max_sandboxes = max_sandboxes(fields)?.unwrap_or(DEFAULT_SANDBOXES);
        if ["listen", "certificate", "key"].iter().all(|key| fields.get(key).is_none()) {
            return Ok(());
        }
        let listen = fields.require("listen", "\"127.0.0.1:7443\"")?;
        self.config.tenancy.port = Some(AdminPort {
            address: listen_address(listen)?,
            certificate: file.path(fields.require("certificate", "admin.pem")?)?,
            key: file.path(fields.require("key", "admin.key")?)?,
        });
        if self.config.tenancy.tokens.is_empty() {
            let problem = listen.problem("nobody has a token, so every call on this port will be refused");
            self.report.warn(problem.help("give a tenant, or `admin` itself, a `token_sha256`"));
        }
        Ok(())
    }

    fn tokens(&mut self, fields: Fields<'_>, owner: Option<&str>) -> Result<(), Problem> {
        for node in fields.get("token_sha256").map(Node::choices).transpose()?.unwrap_or_default() {
            if self.config.tenancy.tokens.insert(token_hash(node)?, owner.map(Into::into)).is_some() {
                return Err(node
                    .problem("this token is given twice")
                    .help("a token says who calls, so make a new one"));
            }
        }
        Ok(())
    }
}

fn tenant_name(node: &Node) -> Result<String, Problem> {
    if node.text()?.trim() == EVERYONE { Ok(EVERYONE.into()) } else { node.name().map(Into::into) }
}

fn max_sandboxes(fields: Fields<'_>) -> Result<Option<usize>, Problem> {
    fields.read("max_sandboxes", |node| node.integer(1..=MAX_SANDBOXES))
}

fn token_hash(node: &Node) -> Result<TokenHash, Problem> {
    let digits: Option<Vec<u32>> = node.text()?.trim().chars().map(|digit| digit.to_digit(16)).collect();
    let digits = digits.filter(|digits| digits.len() == 64).unwrap_or_default();
    let bytes: Vec<u8> = digits.as_chunks().0.iter().map(|[high, low]| (high << 4 | low) as u8).collect();
    bytes.try_into().map_err(|_| {
        node.problem("this is not a SHA-256 hash").help("give the 64 digits of: printf %s \"$TOKEN\" | sha256sum")
    })
}

pub(super) fn schemas() -> [(&'static str, &'static str, Value); 3] {
    let hashes = || choices(json!({"type": "string", "pattern": "^[0-9a-fA-F]{64}$"}));
    let tenant = [
        ("token_sha256", "The hash of its bearer token. Give two while you replace one.", hashes()),
        ("ceiling", "A grant's file. Each of its requests must pass this too.", text()),
        ("max_sandboxes", "How many sandboxes it may have.", integer(1, MAX_SANDBOXES)),
        ("attach", "Where its own calls may attach a sandbox.", places::schema()),
    ];
    let admin = [
        ("listen", "ADDRESS:PORT for the admin API over TLS.", text()),
        ("certificate", "The file of that port's certificate chain, in PEM.", text()),
        ("key", "The file of its key, in PEM.", text()),
        ("token_sha256", "The hash of the operator's bearer token.", hashes()),
        ("max_sandboxes", "How many sandboxes there may be in all.", integer(1, MAX_SANDBOXES)),
    ];
    [
        ("ceiling", "A grant's file. Every request of every sandbox must pass this too.", text()),
        ("tenants", "Who shares the gateway, by name. \"*\" is everyone else.", entries(fields(&[], tenant))),
        ("admin", "The admin API.", fields(&[], admin)),
    ]
}
