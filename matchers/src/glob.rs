//! Literal bytes with `*` between them, matched in one pass.

use memchr::memmem;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Glob {
    /// A star stands between each piece and the next.
    pub(crate) pieces: Box<[Box<[u8]>]>,
}

impl Glob {
    pub(crate) fn new(pieces: impl IntoIterator<Item = impl Into<Box<[u8]>>>) -> Self {
        Self { pieces: pieces.into_iter().map(Into::into).collect() }
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        let [first, middle @ .., last] = &*self.pieces else { return self.literal() == Some(text) };
        let between = text.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last));
        between.is_some_and(|between| {
            middle
                .iter()
                .try_fold(between, |rest, piece| rest.get(memmem::find(rest, piece)? + piece.len()..))
                .is_some()
        })
    }

    /// The only text that matches, if there is no star.
    pub(crate) fn literal(&self) -> Option<&[u8]> {
        match &*self.pieces {
            [only] => Some(only),
            _ => None,
        }
    }

    pub(crate) fn is_lone_star(&self) -> bool {
        matches!(&*self.pieces, [before, after] if before.is_empty() && after.is_empty())
    }

    /// The bytes that the glob spells out.
    pub(crate) fn bytes(&self) -> impl Iterator<Item = u8> {
        self.pieces.iter().flatten().copied()
    }

    /// The part before the first literal `byte`, if there is one.
    pub(crate) fn before(&self, byte: u8) -> Option<Self> {
        let last = self.pieces.iter().position(|piece| piece.contains(&byte))?;
        Some(Self::new(self.pieces.iter().take(last + 1).filter_map(|piece| piece.split(|&b| b == byte).next())))
    }
}
