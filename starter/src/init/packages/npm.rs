//! npm, pnpm, Yarn and Bun, which all read `~/.npmrc`.

use super::{Ecosystem, Login, Mention, Registry};
use crate::{
    init::{Surroundings, settings::Settings, url::Url},
    is_variable,
};

pub(super) const NPM: Ecosystem = Ecosystem {
    preset: "npm",
    parameter: "registry",
    files: &[
        "package-lock.json",
        "npm-shrinkwrap.json",
        "pnpm-lock.yaml",
        "yarn.lock",
        "bun.lock",
        "package.json",
        ".npmrc",
    ],
    own,
    mention,
};

fn own(around: &Surroundings) -> Vec<Registry> {
    let mut settings = Settings::default();
    let file = around.first_set(&["npm_config_userconfig"]).unwrap_or("NPM_CONFIG_USERCONFIG");
    around.place(file, ".npmrc").inspect(|path| settings.add_ini(path));
    let variable = around.first_set(&["npm_config_registry", "NPM_CONFIG_REGISTRY"]);
    variable.and_then(|name| around.variable(name)).inspect(|url| settings.set("registry", url));
    let scopes = settings.names("@", ":registry").map(|scope| format!("@{scope}:registry"));
    let texts = std::iter::once("registry".into()).chain(scopes).filter_map(|key: String| settings.get(&key));
    let registry = |url: Url| match login(&url, &settings, around) {
        Some(login) => Registry { login, ..Registry::at(url) },
        None => Registry::at(url),
    };
    texts.filter_map(|text| Url::parse(text, around)).map(registry).collect()
}

/// From a line such as `//HOST/PATH/:_authToken=${VARIABLE}`.
fn login(url: &Url, settings: &Settings, around: &Surroundings) -> Option<Login> {
    let (_, value) = settings.iter().rev().find(|(key, _)| {
        let place = [":_authToken", ":_auth", ":_password"].iter().find_map(|end| key.strip_suffix(end));
        let place = place.and_then(|place| Url::parse(&format!("https:{place}"), around));
        place.is_some_and(|place| Url { is_tls: url.is_tls, ..place }.covers(url))
    })?;
    let variable = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|name| is_variable(name));
    Some(variable.map_or(Login::Literal, |name| Login::Variable(name.into())))
}

/// A tarball is at `REGISTRY/[@SCOPE/]NAME/-/FILE`.
fn mention(before: &str, url: Url) -> Option<Mention> {
    if before.trim_end_matches([' ', '=']).ends_with("registry") {
        return Some(Mention::Registry(url));
    }
    let name = url.segments.iter().position(|segment| segment == "-")?.checked_sub(1)?;
    let scope = name.checked_sub(1).filter(|at| url.segments.get(*at).is_some_and(|scope| scope.starts_with('@')));
    url.segments.last()?.ends_with(".tgz").then(|| Mention::Registry(url.up_to(scope.unwrap_or(name))))
}
