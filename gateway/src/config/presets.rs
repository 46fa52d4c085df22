//! Presets in files. One is read only where a grant or a command gives its path: no folder is searched.

use std::path::PathBuf;

use tollkeep_matchers::{
    Draft, Preset,
    document::{Fields, Node, Problem},
};

use super::{
    Error,
    loader::{File, Loader},
    secrets,
};

/// The built-in presets and their parameters, worded for a terminal.
pub fn list_presets() -> Result<String, Error> {
    let mut loader = Loader::default();
    let described = Preset::names().map(|name| Ok(loader.named_preset(name)?.to_string())).collect();
    let described: Option<Vec<_>> = loader.report.keep(described);
    loader.finish(described).map(|(_, described)| described.join("\n"))
}

/// The grant that a preset expands to, as YAML. `name` may be a path, and each of `with` is `KEY=VALUE`.
pub fn show_preset(name: &str, with: &[String], secret: Option<&str>) -> Result<String, Error> {
    let mut loader = Loader::default();
    let shown = loader.named_preset(name).and_then(|preset| preset.show(with, secret));
    let shown = loader.report.keep(shown);
    loader.finish(shown).map(|(_, shown)| shown)
}

impl Loader {
    /// Reads a grant's keys, and the preset files that it names.
    pub(super) fn draft(&mut self, fields: Fields<'_>, file: &File) -> Draft {
        let mut report = std::mem::take(&mut self.report);
        let mut draft = Draft::read(fields, &mut |path| self.preset_file(path, file), &mut report);
        if self.is_thorough {
            draft.be_thorough();
        }
        self.report = report;
        draft
    }

    fn named_preset(&mut self, name: &str) -> Result<Preset, Problem> {
        let here = File { root: Node::flag("NAME", name), folder: PathBuf::new(), own_path: None };
        Preset::find(&here.root, &mut |path| self.preset_file(path, &here))
    }

    fn preset_file(&mut self, place: &Node, from: &File) -> Result<Preset, Problem> {
        let path: PathBuf = from.path(place)?.components().collect();
        let bytes = self.read(&path).map_err(|error| {
            let problem = place.problem(format!("cannot read {}: {error}", path.display()));
            problem.help("in a grant, a relative path starts at the grant's folder")
        })?;
        let root = Node::parse(&path.to_string_lossy(), &bytes)?;
        secrets::conceal(&root);
        Preset::read(&root)
    }
}
