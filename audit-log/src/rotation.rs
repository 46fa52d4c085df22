//! When a file is rotated, and which rotated files have been kept for long enough.

use std::{fs::File, io, path::Path, time::Duration};

use crate::{
    files::{self, Rotated},
    lines,
};

/// The default never rotates, and removes nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rotation {
    /// The size, in bytes, from which a file is rotated.
    pub at: Option<u64>,
    /// The age from which it is.
    pub every: Option<Duration>,
    /// The most rotated files that are kept.
    pub keep_files: Option<usize>,
    /// How long one is kept after its last record.
    pub keep_for: Option<Duration>,
}

impl Rotation {
    /// Oldest first. Only a file that ends where the next begins counts as kept, so that one which was planted among
    /// them cannot push a real one out.
    pub(crate) fn expired(&self, path: &Path, live: &File) -> io::Result<Vec<Rotated>> {
        if self.keep_files.is_none() && self.keep_for.is_none() {
            return Ok(Vec::new());
        }
        let first_of = |file: &File| Ok::<_, io::Error>(lines::opening(file)?.link.map_or(0, |link| link.sequence));
        let (mut rotated, mut next, mut kept) = (files::rotated(path)?, first_of(live)?, 0);
        while let Some(newest) = rotated.last() {
            if newest.last < next {
                let file = File::open(&newest.path)?;
                let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
                if self.keep_files.is_some_and(|most| kept >= most) || self.keep_for.is_some_and(|most| age >= most) {
                    break;
                }
                (next, kept) = (first_of(&file)?.min(newest.last), kept + 1);
            }
            rotated.pop();
        }
        Ok(rotated)
    }
}
