//! A sandbox's copy of a login file. It holds only what the operator named, as the file may hold other secrets too.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::{Draft, Sheet};
use crate::{
    Error,
    broker::{Binding, Bindings},
    config::{LoginFile, Part, Role},
};

/// As for any `file:`.
const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// A login file as a sandbox should see it.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoginCopy {
    /// Where the host has the real one.
    pub path: PathBuf,
    /// JSON, with placeholders for the tokens.
    pub contents: Vec<u8>,
    pub(crate) secret: String,
    /// The variable that names its folder.
    pub(crate) env: Option<String>,
}

impl LoginCopy {
    pub(crate) fn write_into(&self, folder: &Path) -> Result<(), Error> {
        let path = folder.join(self.path.file_name().unwrap_or_default());
        Draft::of(&path).and_then(|draft| draft.commit(&self.contents)).map_err(Error::file("write", &path))
    }
}

impl Bindings {
    /// One for each login that the grant names. One that cannot be read is reported as any secret is, and has none.
    pub(crate) fn login_copies(&self) -> Vec<LoginCopy> {
        let copy = |binding: &Binding| {
            let Role::Login(file, Part::Access) = &binding.secret.config.tokens.role else { return None };
            let (real, mut copy) = (file.read().ok()?, Value::Object(Map::new()));
            for pointer in [&file.expires_at, &file.refreshed_at, &file.scopes].into_iter().flatten().chain(&file.keep)
            {
                if let Some(value) = real.root.pointer(pointer) {
                    set(&mut copy, pointer, value.clone())?;
                }
            }
            for (_, pointer, token) in self.tokens_of(file) {
                set(&mut copy, pointer, String::from_utf8_lossy(token.placeholder()).into())?;
            }
            let (path, secret, env) = (file.path.clone(), file.secret.clone(), file.env.clone());
            Some(LoginCopy { path, contents: format!("{copy:#}\n").into(), secret, env })
        };
        self.iter().filter(|binding| binding.granted).filter_map(copy).collect()
    }

    /// Each token of a login, with its pointer.
    pub(super) fn tokens_of<'a>(&'a self, file: &'a LoginFile) -> Vec<(Part, &'a str, &'a Binding)> {
        let bound = |(part, pointer): &'a (Part, String)| {
            let plays = |role: &Role| matches!(role, Role::Login(own, played) if **own == *file && played == part);
            Some((*part, pointer.as_str(), self.iter().find(|binding| plays(&binding.secret.config.tokens.role))?))
        };
        file.tokens.iter().filter_map(bound).collect()
    }
}

impl LoginFile {
    pub(super) fn read(&self) -> io::Result<Sheet> {
        // Opening a pipe could block for ever.
        if !fs::metadata(&self.path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut text = Zeroizing::new(Vec::new());
        File::open(&self.path)?.take(MAX_FILE_BYTES).read_to_end(&mut text)?;
        Sheet::json(&text).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// Sets the value at `pointer`, and makes the objects on the way to it.
pub(super) fn set(root: &mut Value, pointer: &str, value: Value) -> Option<()> {
    let mut place = root;
    for name in pointer.split('/').skip(1) {
        let name = name.replace("~1", "/").replace("~0", "~");
        place = match place {
            Value::Object(members) => members.entry(name).or_insert_with(|| Map::new().into()),
            Value::Array(items) => items.get_mut(name.parse::<usize>().ok()?)?,
            _ => return None,
        };
    }
    *place = value;
    Some(())
}
