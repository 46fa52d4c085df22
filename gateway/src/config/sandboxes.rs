//! The `sandboxes` section: each fixed sandbox's grant and way in.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use tollkeep_matchers::{
    Draft, Grant,
    document::{Node, Problem},
};

use super::{
    FixedSandbox,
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
        let attach = self.attach(fields.require("attach", "{proxy: \"127.0.0.1:3128\"}")?, file)?;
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
}

pub(super) const SHARED_VARIABLE_HELP: &str = "a variable holds one value: give each secret its own `env`";
