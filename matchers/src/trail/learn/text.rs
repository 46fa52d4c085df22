//! A lesson as a grant of its own, or as more rules in a file that exists.

use std::collections::BTreeSet;

use super::{Lesson, MAX_REMARKS, counted, sketch::Learned};
use crate::document::{Yaml, YamlFile, append_items};

impl Lesson {
    /// A whole grant.
    pub fn to_grant(&self) -> String {
        let mut file = YamlFile::default();
        file.comment(
            "Learned from an audit log. The sandbox chose these requests, so read each rule before you use it.",
        );
        let secrets: BTreeSet<_> =
            self.rules().flat_map(|learned| &learned.tally.secrets).map(String::as_str).collect();
        if !secrets.is_empty() {
            let names = Vec::from_iter(secrets).join(", ");
            file.comment(&format!("Define the secrets as in the recorded run, with --secret or --config: {names}."));
        }
        file.entry("version", 1);
        if self.is_empty() {
            file.entry("allow", Yaml::List(Vec::new()));
        } else {
            self.write(file.section("allow"));
        }
        file.to_string()
    }

    /// The text of the grant that was extended, with the new rules after its own. Nothing else in it changes.
    pub fn add_to(&self, grant: &str) -> Result<String, &'static str> {
        if self.is_empty() {
            return Ok(grant.into());
        }
        let rules: Vec<_> = self.rules().map(|learned| &learned.rule).collect();
        let lines = |file: &mut YamlFile| self.write(file.comment("Learned from an audit log:"));
        append_items(grant, "allow", &rules, lines)
            .ok_or("the new rules have no place in it. Write its `allow` as a list, with a `-` before each rule")
    }

    /// What the comments warn of, by host and port, since a grant in JSON takes no comments. All of it is inert.
    pub fn cautions(&self) -> Vec<String> {
        let each = self.rules().flat_map(|it| it.tally.notes.iter().map(move |note| format!("{}: {note}", it.to)));
        let all: BTreeSet<String> = each.collect();
        let more = all.len().saturating_sub(MAX_REMARKS);
        all.into_iter().take(MAX_REMARKS).chain((more > 0).then(|| format!("and {more} more like these"))).collect()
    }

    fn rules(&self) -> impl Iterator<Item = &Learned> {
        self.passed.iter().chain(&self.denied)
    }

    fn write(&self, file: &mut YamlFile) {
        for (rules, verb) in [(&self.passed, "Seen"), (&self.denied, "REVIEW: denied")] {
            for Learned { rule, tally, .. } in rules {
                let times = if tally.count == 1 { "once".into() } else { counted(tally.count, "time") };
                let notes = tally.notes.iter().flat_map(|note| [" ", note]).collect::<String>();
                file.comment(&format!("{verb} {times}.{notes}")).item(rule);
            }
        }
    }
}
