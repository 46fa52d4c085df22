//! The part of the operator's configuration that goes to one namespace's sidecars.
//!
//! A namespace's owners can read whatever its sidecars have. So a sidecar gets only the secrets that are kept wholly in
//! that namespace and are open to it, and no login to a store, a proxy or a sink.

use std::{collections::BTreeMap, fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};
use tollkeep_matchers::Grant;
use tollkeep_vault_adapters::Location;

use super::Failure;
use crate::inject::SecretKeys;

pub(crate) const CONFIG_FILE: &str = "config.yaml";
/// They travel in one variable of every pod, and Linux starts no program with a variable over 128 KiB.
const MAX_ROOTS_BYTES: usize = 64 << 10;

/// The keys of a sink that hold or name something that is the operator's alone.
const PRIVATE_SINK_KEYS: [&str; 5] = ["token", "credentials", "client_certificate", "headers", "ca_files"];
/// Some services take their key in the path, so a sidecar's sink may have only these, or none.
const USUAL_SINK_PATHS: [&str; 7] = [
    "v1/logs",
    "v1/traces",
    "otlp/v1/logs",
    "otlp/v1/traces",
    "services/collector",
    "services/collector/event",
    "_bulk",
];

/// Files by name, with [`CONFIG_FILE`] among them.
pub(crate) type Files = BTreeMap<String, String>;

/// A configuration that is known to be valid, as it was written.
pub(crate) struct Operator {
    config: Value,
    /// The certificates of `network.ca_files`, in PEM.
    roots: String,
    /// By the path that names it.
    ceilings: BTreeMap<String, CeilingFile>,
}

struct CeilingFile {
    text: String,
    /// Those that it names. `None` if it cannot be read without a preset's file.
    secrets: Option<Vec<String>>,
}

impl CeilingFile {
    fn new(text: String) -> Self {
        let grant = Grant::parse("ceiling", text.as_bytes()).ok();
        let secrets = grant.as_ref().map(|grant| grant.secrets().map(str::to_owned).collect());
        Self { text, secrets }
    }
}

impl Operator {
    pub(super) fn read(path: &Path) -> Result<Self, Failure> {
        let config: Value = serde_saphyr::from_str(&fs::read_to_string(path)?)?;
        let read = |name: &str| fs::read(path.parent().unwrap_or(path).join(name));
        let mut roots = String::new();
        for name in choices(config.pointer("/network/ca_files")) {
            roots += &String::from_utf8(read(name)?).unwrap_or_else(|der| {
                format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", STANDARD.encode(der.as_bytes()))
            });
            roots.push('\n');
        }
        if roots.len() > MAX_ROOTS_BYTES {
            let most = MAX_ROOTS_BYTES >> 10;
            return Err(format!("network.ca_files come to more than {most} KiB. Leave out the public roots.").into());
        }
        let sections = entries(config.get("tenants")).map(|(_, tenant)| tenant).chain([&config]);
        let names = sections.filter_map(|section| section.get("ceiling")?.as_str());
        let ceilings = names.map(|name| Ok((name.into(), CeilingFile::new(String::from_utf8(read(name)?)?))));
        Ok(Self { ceilings: ceilings.collect::<Result<_, Failure>>()?, config, roots })
    }

    pub(super) fn roots(&self) -> &str {
        &self.roots
    }

    /// Every key in `namespace` that the gateways read.
    pub(super) fn brokered_in(&self, namespace: &str) -> SecretKeys {
        keys_in(namespace, locations(&self.config))
    }

    /// The keys that its sidecars read.
    pub(super) fn mounted_in(&self, namespace: &str) -> Result<SecretKeys, String> {
        self.check_sidecars(namespace)?;
        Ok(keys_in(namespace, self.secrets_of(namespace).flat_map(|(_, secret)| locations(secret))))
    }

    /// Why this configuration shuts such a pod whatever its grants, if it does.
    pub(crate) fn objection(&self, namespace: &str, has_sidecar: bool) -> Option<String> {
        let sidecars = if has_sidecar { self.check_sidecars(namespace) } else { Ok(()) };
        let why = sidecars.and(self.tenant(namespace)).err()?;
        Some(format!("the operator's configuration has no place for it. {why}"))
    }

    pub(super) fn excerpt(&self, namespace: &str) -> Result<Files, String> {
        self.check_sidecars(namespace)?;
        let mut files = BTreeMap::new();
        let mut copy = |name: &str, text: &str| {
            files.insert(name.to_owned(), text.to_owned());
            json!(name)
        };
        let mut ceiling_of = |section: &Value, name| Some(copy(name, &self.ceiling_in(section)?.text));
        let own = |section: &Value| {
            let mut section = section.clone();
            section.get_mut("tenants").into_iter().for_each(|tenants| *tenants = json!([namespace]));
            section
        };

        let mut config = Map::from_iter([("version".into(), json!(1))]);
        config.extend(self.config.get("limits").map(|limits| ("limits".into(), limits.clone())));
        config.extend(self.audit().map(|audit| ("audit".into(), audit)));
        config.extend(ceiling_of(&self.config, "ceiling.yaml").map(|name| ("ceiling".into(), name)));
        if let Some(tenant) = self.tenant(namespace)? {
            let tenant = Map::from_iter(ceiling_of(tenant, "tenant.yaml").map(|name| ("ceiling".into(), name)));
            config.insert("tenants".into(), json!({namespace: tenant}));
        }
        let secrets = self.secrets_of(namespace).map(|(name, secret)| (name.clone(), own(secret)));
        config.insert("secrets".into(), secrets.collect());

        let mut network: Map<_, _> = entries(self.config.get("network")).map(|(k, v)| (k.clone(), v.clone())).collect();
        let private = entries(self.config.pointer("/network/private")).filter(|(_, range)| is_open(range, namespace));
        network.insert("private".into(), private.map(|(host, range)| (host.clone(), own(range))).collect());
        network.remove("ca_files");
        if !self.roots.is_empty() {
            network.insert("ca_files".into(), json!([copy("roots.pem", &self.roots)]));
        }
        config.insert("network".into(), network.into());
        copy(CONFIG_FILE, &format!("{:#}", Value::Object(config)));
        Ok(files)
    }

    /// The namespace's section of `tenants`, if the configuration has that list.
    fn tenant(&self, namespace: &str) -> Result<Option<&Value>, String> {
        let Some(tenants) = self.config.get("tenants") else { return Ok(None) };
        let unlisted =
            || format!("The namespace {namespace} is not among Tollkeep's `tenants`. Have the operator add it.");
        tenants.get(namespace).or_else(|| tenants.get("*")).map(Some).ok_or_else(unlisted)
    }

    fn ceiling_in(&self, section: &Value) -> Option<&CeilingFile> {
        self.ceilings.get(section.get("ceiling")?.as_str()?)
    }

    /// With sinks, a sidecar needs a log that they can read back. It is small, as it is in the pod's memory.
    fn audit(&self) -> Option<Value> {
        let is_shared = |sink: &Value| {
            let url = sink.get("url").and_then(Value::as_str);
            url.is_some_and(holds_no_key) && PRIVATE_SINK_KEYS.iter().all(|key| sink.get(key).is_none())
        };
        let shared = entries(self.config.pointer("/audit/sinks")).filter(|(_, sink)| is_shared(sink));
        let mut sinks: Map<_, _> = shared.map(|(name, sink)| (name.clone(), sink.clone())).collect();
        (!sinks.is_empty()).then(|| {
            sinks.entry("stdout").or_insert(json!({"type": "stdout"}));
            json!({"file": "../audit.jsonl", "rotate_at": "2MiB", "keep_files": 4, "sinks": sinks})
        })
    }

    fn secrets_of<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        entries(self.config.get("secrets")).filter(move |(_, secret)| {
            let places = locations(secret);
            let is_here = |place: &Location| matches!(place, Location::Kubernetes(key) if key.namespace == namespace);
            is_open(secret, namespace) && !places.is_empty() && places.iter().all(is_here)
        })
    }

    /// Fails if the configuration asks for something that a sidecar of `namespace` cannot do.
    fn check_sidecars(&self, namespace: &str) -> Result<(), String> {
        self.check_ceilings(namespace)?;
        let is_durable = match self.config.pointer("/audit/durable") {
            Some(Value::Bool(switch)) => *switch,
            Some(Value::String(word)) => word.trim().eq_ignore_ascii_case("true"),
            _ => false,
        };
        if is_durable && self.secrets_of(namespace).next().is_some() {
            return Err(
                "audit.durable wants each use of a secret on a disk, which a sidecar lacks. Use node mode.".into()
            );
        }
        let Some(parent) = self.config.pointer("/network/parent_proxy") else { return Ok(()) };
        let url = parent.get("url").unwrap_or(parent).as_str().unwrap_or_default();
        if url.contains('@') || parent.get("credentials").is_some() {
            return Err("The parent proxy needs a login, which a sidecar cannot be given. Use node mode.".into());
        }
        Ok(())
    }

    /// Fails if a sidecar could not load a ceiling of the configuration from its excerpt.
    fn check_ceilings(&self, namespace: &str) -> Result<(), String> {
        let remedy = "Use node mode, or have the operator make it an EgressCeiling.";
        let sections = [Some(&self.config), self.tenant(namespace).ok().flatten()];
        for ceiling in sections.into_iter().flatten().filter_map(|section| self.ceiling_in(section)) {
            let Some(named) = &ceiling.secrets else {
                return Err("A ceiling in the configuration uses a preset's file, which a sidecar lacks. \
                            Use node mode, or have the operator spell its rules out."
                    .into());
            };
            let given: Vec<&String> = self.secrets_of(namespace).map(|(name, _)| name).collect();
            if let Some(name) = named.iter().find(|name| !given.contains(name)) {
                return Err(format!(
                    "A ceiling in the configuration names the secret `{name}`, which this namespace's sidecars lack. {remedy}"
                ));
            }
        }
        Ok(())
    }
}

fn holds_no_key(url: &str) -> bool {
    let path = url.trim().splitn(4, '/').nth(3).unwrap_or_default();
    !url.contains(['?', '#']) && (path.is_empty() || USUAL_SINK_PATHS.contains(&path))
}

fn is_open(section: &Value, namespace: &str) -> bool {
    choices(section.get("tenants")).any(|tenant| tenant == namespace || tenant == "*")
}

/// Every place in a store that `value` names, however deep.
fn locations(value: &Value) -> Vec<Location> {
    match value {
        Value::String(text) => Location::parse(text, Path::new("/")).into_iter().collect(),
        Value::Array(items) => items.iter().flat_map(locations).collect(),
        Value::Object(fields) => fields.values().flat_map(locations).collect(),
        _ => Vec::new(),
    }
}

fn keys_in(namespace: &str, places: impl IntoIterator<Item = Location>) -> SecretKeys {
    let mut keys = SecretKeys::new();
    for place in places {
        if let Location::Kubernetes(key) = place
            && key.namespace == namespace
        {
            keys.entry(key.name).or_default().insert(key.key);
        }
    }
    keys
}

fn entries(section: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    section.and_then(Value::as_object).into_iter().flatten()
}

/// One text, or a list of them.
fn choices(value: Option<&Value>) -> impl Iterator<Item = &str> {
    let items = value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    items.into_iter().flatten().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use tollkeep_gateway::config::Config;

    use super::*;

    const CONFIG: &str = r#"
version: 1
ceiling: all.yaml
tenants: {a: {ceiling: a.yaml}, b: {}}
secrets:
  own: {from: "k8s:a/api#token", env: OWN, hosts: [api.example.com], tenants: [a, b]}
  closed: {from: "k8s:a/api#admin", hosts: [api.example.com], tenants: [b]}
  operators: {from: "k8s:tollkeep/api#token", hosts: [api.example.com], tenants: "*"}
  local: {from: "env:LOCAL", hosts: [api.example.com], tenants: "*"}
  mixed:
    aws: {access_key_id: "k8s:a/aws#id", secret_access_key: "k8s:b/aws#key"}
    hosts: ["**.amazonaws.com"]
    tenants: [a]
network:
  private:
    db.a.example: {ranges: [10.0.0.0/8], tenants: [a]}
    db.b.example: {ranges: [10.0.0.0/8], tenants: [b]}
    db.operator.example: [10.0.0.0/8]
"#;

    fn operator(config: &str) -> Operator {
        with_ceilings(config, ["{host: api.example.com}"; 2])
    }

    /// Each has one rule: that for all, and that of the tenant `a`.
    fn with_ceilings(config: &str, rules: [&str; 2]) -> Operator {
        let folder = tempfile::tempdir().unwrap();
        let [all, own] = rules.map(|rule| format!("version: 1\nallow: [{rule}]"));
        for (name, text) in [(CONFIG_FILE, config), ("all.yaml", all.as_str()), ("a.yaml", own.as_str())] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Operator::read(&folder.path().join(CONFIG_FILE)).unwrap()
    }

    #[test]
    fn a_sidecar_gets_only_what_is_its_namespaces_own() {
        let operator = operator(CONFIG);
        assert_eq!(json!(operator.mounted_in("a").unwrap()), json!({"api": ["token"]}));
        assert_eq!(json!(operator.mounted_in("b").unwrap()), json!({}));
        assert_eq!(json!(operator.brokered_in("a")), json!({"api": ["admin", "token"], "aws": ["id"]}));

        let (excerpt, folder) = (operator.excerpt("a").unwrap(), tempfile::tempdir().unwrap());
        let expected = json!({
            "version": 1, "ceiling": "ceiling.yaml", "tenants": {"a": {"ceiling": "tenant.yaml"}},
            "secrets": {"own": {"from": "k8s:a/api#token", "env": "OWN", "hosts": ["api.example.com"], "tenants": ["a"]}},
            "network": {"private": {"db.a.example": {"ranges": ["10.0.0.0/8"], "tenants": ["a"]}}},
        });
        assert_eq!(serde_json::from_str::<Value>(&excerpt[CONFIG_FILE]).unwrap(), expected);
        excerpt.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Config::load(&folder.path().join(CONFIG_FILE)).unwrap();
        assert!(operator.excerpt("c").unwrap_err().contains("not among"));
    }

    #[test]
    fn a_sidecar_gets_only_the_sinks_that_need_no_credential() {
        let closed = "siem: {type: splunk, url: 'https://siem.example.com', token: 'k8s:tollkeep/hec#token'}, \
                      signed: {type: otlp_logs, url: 'https://logs.example.com/otlp/KEY/v1/logs'}, \
                      keyed: {type: otlp_logs, url: 'https://logs.example.com/?key=1'}, stdout: {type: stdout}";
        let excerpt = |sinks: &str| {
            operator(&format!("version: 1\naudit: {{sinks: {{{sinks}}}}}")).excerpt("a").unwrap()[CONFIG_FILE].clone()
        };
        assert!(!excerpt(closed).contains("audit"));
        assert!(excerpt("loki: {type: otlp_logs, url: 'http://logs.example.com/otlp/v1/logs'}").contains("loki"));
        let text = excerpt(&format!("{closed}, open: {{type: otlp_logs, url: 'http://collector.example.com'}}"));
        let open = json!({"type": "otlp_logs", "url": "http://collector.example.com"});
        let config: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(config["audit"]["sinks"], json!({"open": open, "stdout": {"type": "stdout"}}));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        assert!(Config::load(file.path()).unwrap().audit_file().is_some());
    }

    #[test]
    fn no_sidecar_has_a_secret_whose_use_must_be_on_disk() {
        for (durable, namespace, is_given) in
            [("true", "a", false), ("' True'", "a", false), ("false", "a", true), ("true", "b", true)]
        {
            let operator = operator(&format!("{CONFIG}audit: {{durable: {durable}}}"));
            let outcomes = [operator.excerpt(namespace).is_ok(), operator.mounted_in(namespace).is_ok()];
            assert_eq!(outcomes, [is_given; 2], "{durable} in {namespace}");
        }
    }

    #[test]
    fn the_status_is_told_of_each_pod_that_the_configuration_shuts() {
        let durable = format!("{CONFIG}audit: {{durable: true}}");
        let proxied = "version: 1\nnetwork: {parent_proxy: 'http://user:word@proxy.example.com:3128'}";
        for (config, namespace, remedies) in [
            (CONFIG, "a", [None, None]),
            (CONFIG, "c", [Some("Have the operator add it."); 2]),
            ("version: 1\ntenants: {'*': {}}", "c", [None, None]),
            (durable.as_str(), "a", [None, Some("Use node mode.")]),
            (proxied, "a", [None, Some("Use node mode.")]),
        ] {
            let operator = operator(config);
            for (has_sidecar, remedy) in [false, true].into_iter().zip(remedies) {
                let why = operator.objection(namespace, has_sidecar);
                assert_eq!(why.is_some(), remedy.is_some(), "{namespace} under {config}");
                assert!(why.unwrap_or_default().ends_with(remedy.unwrap_or_default()));
            }
            assert_eq!(operator.objection(namespace, true).is_some(), operator.excerpt(namespace).is_err());
        }
    }

    #[test]
    fn a_sidecar_is_shut_by_a_ceiling_that_it_could_not_load() {
        let plain = "{host: api.example.com}";
        for (rule, cause) in [
            ("{host: api.example.com, secret: own}", None),
            ("{host: api.example.com, secret: [own, closed]}", Some("`closed`")),
            ("{host: api.example.com, secret: operators}", Some("`operators`")),
            ("{preset: ./own.yaml}", Some("preset's file")),
        ] {
            for operator in [with_ceilings(CONFIG, [rule, plain]), with_ceilings(CONFIG, [plain, rule])] {
                let why = operator.excerpt("a").err();
                assert_eq!([why.is_some(), operator.mounted_in("a").is_err()], [cause.is_some(); 2], "{rule}");
                assert!(why.unwrap_or_default().contains(cause.unwrap_or_default()), "{rule}");
                assert_eq!(operator.objection("a", false), None);
            }
            assert!(with_ceilings(CONFIG, [plain, rule]).excerpt("b").is_ok(), "{rule}");
        }
    }

    #[test]
    fn a_proxys_login_never_goes_to_a_sidecar() {
        for (parent, is_given) in [
            ("http://proxy.example.com:3128", true),
            ("http://user:word@proxy.example.com:3128", false),
            ("{url: 'http://proxy.example.com:3128', credentials: 'env:LOGIN'}", false),
        ] {
            let operator = operator(&format!("version: 1\nnetwork:\n  parent_proxy: {parent}"));
            assert_eq!([operator.excerpt("a").is_ok(), operator.mounted_in("a").is_ok()], [is_given; 2], "{parent}");
        }
    }
}
