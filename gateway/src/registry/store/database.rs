//! The SQL. The file's format is its `user_version`.

use std::{collections::HashMap, path::Path};

use rusqlite::{Connection, Transaction, types::Type};

use super::{Change, Saved};
use crate::{
    Error,
    state::{UPGRADE, open_private},
};

const FORMAT: u32 = 1;
/// Rows are read once, at the start, so the cache is small: 1 MiB. On a Mac, only `fullfsync` reaches the disk.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON; PRAGMA cache_size = -1024; PRAGMA journal_size_limit = 16777216;";
const RESTORE: &str = "Restore it from a backup, or remove it to start with no sandboxes";

pub(super) struct Database(Connection);

#[derive(Clone, Copy)]
pub(in crate::registry) enum Table {
    Addresses,
    History,
}

impl Database {
    pub(super) fn open(path: &Path) -> Result<(Self, Saved), Error> {
        // SQLite gives its other files the mode of this one.
        open_private(path).map_err(Error::file("open", path))?;
        let broken =
            |error: rusqlite::Error| Error::State { path: path.into(), cause: error.to_string(), remedy: RESTORE };
        let connection = Connection::open(path).map_err(broken)?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(broken)?;
        if format > FORMAT {
            return Err(Error::State { path: path.into(), cause: "its format is unknown".into(), remedy: UPGRADE });
        }
        connection.execute_batch(SETTINGS).map_err(broken)?;
        if format == 0 {
            let schema = include_str!("schema.sql");
            connection
                .execute_batch(&format!("BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;"))
                .map_err(broken)?;
        }
        let database = Self(connection);
        let saved = database.read().map_err(broken)?;
        Ok((database, saved))
    }

    pub(super) fn commit<'a>(&mut self, mut changes: impl Iterator<Item = &'a Change>) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        changes.try_for_each(|change| apply(&transaction, change).map(drop))?;
        transaction.commit()
    }

    fn read(&self) -> rusqlite::Result<Saved> {
        let mut rows = self.0.prepare("SELECT row FROM sandboxes ORDER BY rowid")?;
        let rows = rows.query_map([], |row| serde_json::from_str(&row.get::<_, String>(0)?).map_err(unreadable))?;
        let mut grants = self.0.prepare("SELECT digest, text FROM grants")?;
        let grants = grants.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(Saved {
            rows: rows.collect::<Result<_, _>>()?,
            grants: grants.collect::<Result<_, _>>()?,
            addresses: self.pages(Table::Addresses)?,
            history: self.pages(Table::History)?,
        })
    }

    fn pages<T>(&self, table: Table) -> rusqlite::Result<HashMap<String, Vec<(String, T)>>>
    where
        T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
    {
        let mut pages = HashMap::<_, Vec<_>>::new();
        let mut select = self.0.prepare(&format!("SELECT sandbox, key, value FROM {}", table.name()))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let value = row.get::<_, String>(2)?.parse().map_err(unreadable)?;
            pages.entry(row.get(0)?).or_default().push((row.get(1)?, value));
        }
        Ok(pages)
    }
}

fn apply(transaction: &Transaction<'_>, change: &Change) -> rusqlite::Result<usize> {
    match change {
        Change::Put(row, source) => {
            if let Some((source, text)) = source.as_ref().and_then(|source| Some((source, source.text.as_ref()?))) {
                transaction
                    .prepare_cached("INSERT OR IGNORE INTO grants VALUES (?, ?)")?
                    .execute((&source.digest, text))?;
            }
            let json =
                serde_json::to_string(row).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            let mut put = transaction.prepare_cached(
                "INSERT INTO sandboxes VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET grant_digest = ?2, row = ?3",
            )?;
            put.execute((&row.id, row.grant.as_ref().map(|granted| &granted.digest), json))
        }
        Change::Remove(id) => transaction.prepare_cached("DELETE FROM sandboxes WHERE id = ?")?.execute([id]),
        Change::Set { table, sandbox, key, value } => {
            let set = format!("INSERT OR REPLACE INTO {} SELECT id, ?2, ?3 FROM sandboxes WHERE id = ?1", table.name());
            transaction.prepare_cached(&set)?.execute((sandbox, key, value))
        }
    }
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Addresses => "addresses",
            Self::History => "history",
        }
    }
}

fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::grants::Grants;

    const ROW: &str = r#"{"id": "sb_1", "name": "a", "tenant": "team", "task": null, "labels": {"k": "v"},
        "parent": null, "maker": {"call": {"digest": "d", "by_operator": true}}, "created": 1,
        "grant": {"digest": "g", "since": 2}, "revision": 3, "generation": 4, "is_paused": false,
        "attach": {"proxy": {"address": "127.0.0.1:0", "password": "0123456789abcdef"}},
        "address": "127.0.0.1:3128", "identity": null, "entered": 5, "lost": null,
        "placeholders": {"github": "ghp_tollkeep0"}}"#;

    #[test]
    fn a_row_of_format_1_is_kept_and_takes_all_its_own_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let set =
            |table, value: &str| Change::Set { table, sandbox: "sb_1".into(), key: "k".into(), value: value.into() };
        let put = Change::Put(
            serde_json::from_str(ROW).unwrap(),
            Grants::default().restore(None, "g".into(), "allow: []".into()).ok(),
        );
        let changes = [put, set(Table::History, "1"), set(Table::History, "2"), set(Table::Addresses, "198.18.0.9")];
        Database::open(&path).unwrap().0.commit(changes.iter()).unwrap();

        let (mut database, saved) = Database::open(&path).unwrap();
        assert_eq!(serde_json::to_value(&saved.rows).unwrap()[0], ROW.parse::<serde_json::Value>().unwrap());
        assert_eq!(saved.grants, [("g".into(), "allow: []".into())]);
        assert_eq!(saved.history["sb_1"], [("k".into(), "2".into())]);
        assert_eq!(saved.addresses["sb_1"], [("k".into(), [198, 18, 0, 9].into())]);

        database.commit([Change::Remove("sb_1".into()), set(Table::History, "3")].iter()).unwrap();
        let Saved { rows, grants, addresses, history } = database.read().unwrap();
        assert_eq!([rows.len(), grants.len(), addresses.len(), history.len()], [0; 4]);
    }

    #[test]
    fn a_later_format_or_another_file_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (later, other) = (folder.path().join("later.db"), folder.path().join("other.db"));
        Connection::open(&later).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        std::fs::write(&other, "not a database, but long enough to be taken for a header").unwrap();
        for (path, remedy) in [(later, UPGRADE), (other, RESTORE)] {
            let before = std::fs::read(&path).unwrap();
            assert!(Database::open(&path).err().unwrap().to_string().contains(remedy));
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
    }
}
