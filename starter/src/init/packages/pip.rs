//! pip and uv.

use std::path::{Path, PathBuf};

use super::{Ecosystem, Mention, Registry};
use crate::init::{Surroundings, settings::Settings, url::Url};

pub(super) const PIP: Ecosystem = Ecosystem {
    preset: "pip",
    parameter: "index",
    files: &[
        "uv.lock",
        "poetry.lock",
        "pdm.lock",
        "pylock.toml",
        "Pipfile.lock",
        "requirements.txt",
        "requirements-dev.txt",
        "pyproject.toml",
        "setup.py",
    ],
    own,
    mention,
};

const UV_VARIABLES: [&str; 4] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"];
const UV_KEYS: [&str; 5] = ["index.url", "index-url", "extra-index-url", "pip.index-url", "pip.extra-index-url"];

fn own(around: &Surroundings) -> Vec<Registry> {
    let (mut pip, mut uv) = (Settings::default(), Settings::default());
    let named = around.variable("PIP_CONFIG_FILE").map(PathBuf::from);
    // That is how pip is told to read no file.
    if named.as_deref() != Some(Path::new("/dev/null")) {
        let system = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf"].map(|path| Some(path.into()));
        let user = [around.in_home(".pip/pip.conf"), around.in_config("pip/pip.conf"), named];
        system.into_iter().chain(user).flatten().for_each(|path: PathBuf| pip.add_ini(&path));
    }
    around.in_config("uv/uv.toml").inspect(|path| uv.add_toml(path));
    let of_pip = [("PIP_INDEX_URL", "index-url"), ("PIP_EXTRA_INDEX_URL", "extra-index-url")].map(|(variable, key)| {
        let keys = ["install", "global"]
            .into_iter()
            .flat_map(|section| [key.into(), key.replace('-', "_")].map(|key: String| format!("{section}.{key}")));
        around.variable(variable).or_else(|| keys.into_iter().find_map(|key| pip.get(&key)))
    });
    let of_uv = uv.iter().filter(|(key, _)| UV_KEYS.contains(key)).map(|(_, url)| url);
    let lists = of_pip.into_iter().chain(UV_VARIABLES.map(|name| around.variable(name))).flatten().chain(of_uv);
    // uv takes `NAME=URL`.
    let texts =
        lists.flat_map(str::split_whitespace).filter_map(|text| text.get(text.find("=http").map_or(0, |at| at + 1)..));
    texts.filter_map(|text| Url::parse(text, around)).map(Registry::at).collect()
}

fn mention(before: &str, url: Url) -> Option<Mention> {
    let last = url.segments.last().map(String::as_str).unwrap_or_default();
    let lead = before.trim_end_matches([' ', '=', '"']);
    if lead.ends_with("index-url") || lead.ends_with("registry") || lead == "-i" || last.ends_with("simple") {
        return Some(Mention::Registry(url));
    }
    // A file's path often has its hash in it, where the URL is cut.
    let is_file = last.ends_with(".whl") || last.ends_with(".tar.gz") || url.was_cut && lead.ends_with("url");
    is_file.then(|| Mention::Downloads(url.up_to(url.segments.len().saturating_sub(1).min(1))))
}
