//! Masking with no upstream, for `fuzz/`.

use std::sync::Arc;

use bytes::Bytes;
use http::response::Parts;

use super::{Latest, Scanner, Screen, filter::Output, filter_for};
use crate::config::Limits;

/// What a body may decode to before it is given up, so that one input takes little time.
const MAX_BYTES: usize = 256 * 1024;

/// Looks for some secrets.
pub struct Redactor(Screen);

impl Redactor {
    /// `None` if a scanner cannot be built.
    pub fn new(secrets: &[&[u8]]) -> Option<Self> {
        let mut screen = Screen::default();
        for secret in secrets {
            let latest = Arc::<Latest>::default();
            latest.replace(Scanner::new(&[secret]).ok()?);
            screen.watch(&latest);
        }
        Some(Self(screen))
    }

    /// Masks a whole value.
    pub fn mask(&self, text: &[u8]) -> Vec<u8> {
        self.0.mask(text).unwrap_or_else(|| text.into())
    }

    /// What is released of a reply's body, and whether it ended well. `None` if it is withheld, or too long.
    pub fn relay(&self, mut head: Parts, pieces: &[&[u8]]) -> Option<(Vec<u8>, bool)> {
        let limits = Limits { body_bytes: MAX_BYTES, ..Limits::default() };
        let mut filter = filter_for(&mut head, &Arc::default(), &limits).ok()?;
        let (mut released, mut pieces, mut steps) = (Vec::new(), pieces.iter(), 0);
        // A body that goes on unchanged is decoded in steps that release nothing.
        while released.len() < MAX_BYTES && steps < MAX_BYTES / 1024 {
            match filter.next(&self.0) {
                Ok(Output::Release(data)) => {
                    released.extend_from_slice(&data);
                    steps += 1;
                }
                Ok(Output::NeedsInput) => {
                    let piece = pieces.next();
                    filter.give(&self.0, Bytes::copy_from_slice(piece.copied().unwrap_or_default()), piece.is_none());
                    steps = 0;
                }
                end => return Some((released, end.is_ok())),
            }
        }
        None
    }
}
