//! A grant that arrives through the admin API. Its author may be a tenant, so it names no file and defines no secret.

use tollkeep_matchers::{
    Draft, Grant, Preset,
    document::{Node, Report},
};

use super::{SecretConfig, loader::bindings, secrets};

/// The keys that only the file given to `run --grant` may have.
const OPERATORS_KEYS: [&str; 3] = ["secrets", "network", "vault"];

/// Compiles `text`, which may name only the secrets in `usable`. Yields the warnings too, or else the errors.
pub(crate) fn submitted_grant<'a>(
    text: &str,
    usable: impl Iterator<Item = &'a SecretConfig>,
) -> Result<(Grant, Vec<String>), String> {
    let mut report = Report::default();
    let root = report.keep(Node::parse("grant", text.as_bytes())).inspect(secrets::conceal);
    let fields = root.as_ref().and_then(|root| {
        let mut keys = root.entries().unwrap_or_default().iter().map(|(key, _)| key);
        let stray = keys.find(|key| key.text().is_ok_and(|key| OPERATORS_KEYS.contains(&key)));
        let stray = stray.map(|key| key.problem("only the operator can set this").help("move it to the configuration"));
        report.keep(stray.map_or_else(|| root.fields("a grant", &Draft::KEYS), Err))
    });
    let draft = fields.map(|fields| Draft::read(fields, &mut Preset::no_files, &mut report));
    let grant = draft.and_then(|draft| {
        draft.check_secrets(&bindings(usable), &mut report);
        draft.finish(&mut report)
    });
    grant.map(|grant| (grant, report.warnings())).ok_or_else(|| report.to_string())
}
