//! Other tools' settings, as dotted keys and their text. What cannot be read sets nothing.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::surroundings::read;

/// In order, so that a later one overrides.
#[derive(Default)]
pub(super) struct Settings(Vec<(String, String)>);

impl Settings {
    /// Adds the form that git, pip and npm share. `[remote "a"]` gives keys that start with `remote.a.`.
    pub(super) fn add_ini(&mut self, path: &Path) {
        let (mut section, mut key) = (String::new(), None);
        for line in read(path).unwrap_or_default().lines() {
            let content = line.trim();
            let has_key = content.split_once('=').is_some_and(|(key, _)| !key.contains("://"));
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                (section, key) = (format!("{}.", name.replacen(' ', ".", 1).replace('"', "")), None);
            } else if let Some((name, value)) = content.split_once(if has_key { "=" } else { ": " }) {
                let name = key.insert(format!("{section}{}", name.trim()));
                self.0.push((name.clone(), value.trim().trim_matches(['"', '\'']).into()));
            } else if let Some((_, value)) =
                self.0.last_mut().filter(|_| key.is_some() && line.starts_with([' ', '\t']))
            {
                value.extend([" ", content]);
            }
        }
    }

    /// Each item of an array has the array's key.
    pub(super) fn add_toml(&mut self, path: &Path) {
        if let Ok(table) = DeTable::parse(&read(path).unwrap_or_default()) {
            self.add_table("", table.get_ref());
        }
    }

    fn add_table(&mut self, prefix: &str, table: &DeTable<'_>) {
        for (key, value) in table {
            self.add_value(&format!("{prefix}{}", key.get_ref()), value.get_ref());
        }
    }

    fn add_value(&mut self, key: &str, value: &DeValue<'_>) {
        match value {
            DeValue::String(text) => self.set(key, text),
            DeValue::Array(items) => items.iter().for_each(|item| self.add_value(key, item.get_ref())),
            DeValue::Table(table) => self.add_table(&format!("{key}."), table),
            _ => {}
        }
    }

    pub(super) fn set(&mut self, key: &str, value: &str) {
        self.0.push((key.into(), value.into()));
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.iter().rev().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// What stands between `start` and `end` in each key that has both.
    pub(super) fn names<'a>(&'a self, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter().filter_map(move |(key, _)| key.strip_prefix(start)?.strip_suffix(end))
    }
}
