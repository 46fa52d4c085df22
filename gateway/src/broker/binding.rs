//! The placeholders that one sandbox holds, and the secrets that they stand for.

use std::{collections::BTreeMap, sync::Arc};

use http::HeaderName;
use memchr::memmem::Finder;
use tollkeep_matchers::{Grant, Host};

use super::{Brokered, aws, header::Template};
use crate::Error;

/// Placeholders by the secret's name.
pub(crate) type Placeholders = BTreeMap<String, String>;

pub(crate) struct Bindings(pub(super) Vec<Binding>);

#[derive(Clone)]
pub(crate) struct Binding {
    pub(super) secret: Arc<Brokered>,
    finder: Finder<'static>,
    /// Whether some rule of the grant names the secret.
    pub(super) granted: bool,
}

impl Bindings {
    /// Adds to `issued` a placeholder for each of `secrets` that lacks one. A fixed placeholder replaces a random one.
    pub(crate) fn issue<'a>(
        issued: &mut Placeholders,
        secrets: impl Iterator<Item = &'a Arc<Brokered>>,
    ) -> Result<(), Error> {
        for secret in secrets {
            let name = &secret.config.name;
            let placeholder = secret.config.placeholder.as_ref().or(issued.get(name)).cloned();
            issued.insert(name.clone(), placeholder.map_or_else(|| secret.new_placeholder(), Ok)?);
        }
        Ok(())
    }

    pub(crate) fn new(secrets: &[Arc<Brokered>], issued: &Placeholders, grant: &Grant) -> Self {
        let bind = |secret: &Arc<Brokered>| {
            let placeholder = secret.config.placeholder.as_ref().or(issued.get(&secret.config.name))?;
            let granted = grant.secrets().any(|name| secret.config.rule_names() == [name]);
            Some(Binding { secret: secret.clone(), finder: Finder::new(placeholder).into_owned(), granted })
        };
        Self(secrets.iter().filter_map(bind).collect())
    }

    /// The sandbox's variables. Where secrets share a variable, one that the grant names has it.
    pub(crate) fn variables(&self, grant: &Grant) -> BTreeMap<String, String> {
        let in_order = self.iter().filter(|binding| !binding.granted).chain(self.iter().filter(|b| b.granted));
        let variable = |binding: &Binding| {
            Some((binding.secret.config.env.clone()?, String::from_utf8_lossy(binding.placeholder()).into_owned()))
        };
        let signs = self.iter().any(|binding| aws::keys_of(&binding.secret.config).is_some());
        let secret_key = signs.then_some(aws::SECRET_KEY_VARIABLE).map(|(name, value)| (name.into(), value.into()));
        in_order.filter_map(variable).chain(secret_key).chain(self.git_variables(grant)).collect()
    }

    /// The variable of each secret that the grant names.
    pub(crate) fn granted_variables(&self) -> BTreeMap<&str, &str> {
        let granted = self.iter().filter(|binding| binding.granted);
        granted.filter_map(|binding| Some((binding.name(), binding.secret.config.env.as_deref()?))).collect()
    }

    /// The secrets that the grant names and that are bound to `host`, by the names that rules use.
    pub(crate) fn granted_for<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a str> {
        let bound = self.iter().filter(|binding| binding.granted && binding.secret.is_bound_to(host));
        bound.flat_map(|binding| binding.secret.config.rule_names()).map(String::as_str)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Binding> {
        self.0.iter()
    }

    pub(super) fn found_in(&self, text: &[u8]) -> Option<&Binding> {
        self.iter().find(|binding| binding.is_in(text))
    }
}

impl Binding {
    /// It does not make its hosts brokered ones, so a token won with no secret shuts out no other credential.
    pub(super) fn captured(token: Brokered) -> Option<Self> {
        let finder = Finder::new(token.config.placeholder.as_ref()?).into_owned();
        Some(Self { secret: token.into(), finder, granted: false })
    }

    pub(super) fn name(&self) -> &str {
        &self.secret.config.name
    }

    pub(super) fn is_in(&self, text: &[u8]) -> bool {
        self.finder.find(text).is_some()
    }

    pub(super) fn placeholder(&self) -> &[u8] {
        self.finder.needle()
    }

    /// How to swap the placeholder in this header, if it is the whole credential in one of its slots.
    pub(super) fn template(&self, name: &HeaderName, value: &[u8]) -> Option<Template> {
        self.secret.slot_headers().find(|slot| *slot == name)?;
        Template::of(value, self.placeholder()).or_else(|| {
            let (header, template) = self.injection()?;
            (header == name && template.fill(self.placeholder())? == value).then_some(template)
        })
    }

    pub(super) fn injection(&self) -> Option<(&HeaderName, Template)> {
        let inject = self.secret.config.inject.as_ref()?;
        let template = Template::Around { before: inject.before.clone().into(), after: inject.after.clone().into() };
        Some((&inject.header, template))
    }
}
