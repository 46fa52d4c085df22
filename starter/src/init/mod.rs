//! Proposes a grant for a project.
//!
//! A checkout may be hostile, so it says only what is needed. Where a secret may go, and which registries are open,
//! is for the user's own settings and the presets to say.

mod forge;
mod model;
mod packages;
mod plan;
mod settings;
mod surroundings;
mod url;

use self::plan::Plan;
pub use self::surroundings::Surroundings;

/// Variables that end like this are taken to hold a credential.
const KEY_ENDINGS: [&str; 5] = ["_TOKEN", "_API_KEY", "_SECRET", "_SECRET_KEY", "_PASSWORD"];

/// What the grant is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Claude Code, which may push some branches and propose them.
    Claude,
    /// Codex, likewise.
    Codex,
    /// A build, which only reads.
    Ci,
}

/// What the user asked for.
#[derive(Debug, Clone, Copy)]
pub struct Wishes<'a> {
    /// With none, the grant reads the repository, and has each model whose key is set.
    pub start: Option<Start>,
    /// The git remote, if not `origin` or else the first.
    pub remote: Option<&'a str>,
    /// What may be pushed. An agent gets `agent/**` by default.
    pub branches: &'a [String],
    /// Whether to allow hosts that only the project's files name.
    pub trusts_project: bool,
    /// What an editor should validate the grant against.
    pub schema: &'a str,
}

/// A proposed grant.
#[derive(Debug)]
pub struct Proposal {
    /// As commented YAML.
    pub grant: String,
    /// Sentences on what is left for the user to do.
    pub advice: Vec<String>,
}

/// Fails, in a sentence, if a wish cannot be met.
pub fn propose(wishes: &Wishes<'_>, around: &Surroundings) -> Result<Proposal, String> {
    let mut plan = Plan::default();
    model::add(wishes.start, around, &mut plan);
    forge::add(wishes, around, &mut plan)?;
    packages::add(wishes.trusts_project, around, &mut plan);
    let is_key = |name: &&str| KEY_ENDINGS.iter().any(|ending| name.ends_with(ending)) && crate::is_variable(name);
    let exposed: Vec<_> = around.variable_names().filter(is_key).filter(|name| !plan.brokers(name)).collect();
    if !exposed.is_empty() {
        let names = exposed.join(", ");
        plan.advise(format!(
            "These are set and not brokered, so a command may see them: {names}. Unset them, or add secrets."
        ));
    }
    Ok(plan.finish(wishes))
}
