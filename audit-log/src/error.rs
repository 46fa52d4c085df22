//! Why a log, a key or a cursor could not be used.

use std::{
    io,
    path::{Path, PathBuf},
};

/// A file that could not be read or written, or does not hold what it should.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its description")]
pub enum Error {
    #[error("cannot {doing} {}: {source}", path.display())]
    File { doing: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot use {}: {cause}", path.display())]
    Content { path: PathBuf, cause: &'static str },
}

impl Error {
    pub(crate) fn file(doing: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { doing, path: path.into(), source }
    }

    pub(crate) fn content(path: &Path, cause: &'static str) -> Self {
        Self::Content { path: path.into(), cause }
    }
}

/// Takes a missing file for `None`.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
