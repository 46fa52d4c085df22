//! The letters that values are spelt in: bytes, and a few more for what a byte alone would not tell.

use std::ops::{BitAnd, BitOr, Not, RangeInclusive};

pub(crate) type Symbol = u16;

/// `%2F`: a slash inside a path's segment.
pub(crate) const INNER_SLASH: Symbol = 256;
/// In a query, a `;` or a `+` that is not encoded.
pub(crate) const BARE_SEMICOLON: Symbol = 257;
pub(crate) const BARE_PLUS: Symbol = 258;
/// Ends one part of a value that has several.
pub(crate) const END: Symbol = 259;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Symbols([u64; 5]);

impl Symbols {
    pub(crate) const NONE: Self = Self([0; 5]);
    pub(crate) const ALL: Self = Self([u64::MAX, u64::MAX, u64::MAX, u64::MAX, 0b1111]);
    pub(crate) const BYTES: Self = Self([u64::MAX, u64::MAX, u64::MAX, u64::MAX, 0]);
    pub(crate) const ASCII: Self = Self([u64::MAX, u64::MAX, 0, 0, 0]);
    pub(crate) const HIGH: Self = Self([0, 0, u64::MAX, u64::MAX, 0]);
    pub(crate) const DIGITS: Self = Self([0x03ff << 48, 0, 0, 0, 0]);
    pub(crate) const UPPER: Self = Self([0, 0x07ff_fffe, 0, 0, 0]);
    pub(crate) const LOWER: Self = Self([0, 0x07ff_fffe << 32, 0, 0, 0]);
    /// A space, and the controls below it.
    pub(crate) const BLANKS: Self = Self([0x1_ffff_ffff, 0, 0, 0, 0]);

    pub(crate) fn one(symbol: impl Into<Symbol>) -> Self {
        let (symbol, mut words) = (symbol.into(), [0; 5]);
        words.get_mut(usize::from(symbol / 64)).into_iter().for_each(|word| *word = 1 << (symbol % 64));
        Self(words)
    }

    pub(crate) fn of(bytes: &str) -> Self {
        bytes.bytes().collect()
    }

    pub(crate) fn range(bytes: RangeInclusive<u8>) -> Self {
        bytes.collect()
    }

    /// Letters, digits and `others`.
    pub(crate) fn word(others: &str) -> Self {
        Self::LOWER | Self::UPPER | Self::DIGITS | Self::of(others)
    }

    pub(crate) fn has(self, symbol: impl Into<Symbol>) -> bool {
        let symbol = symbol.into();
        self.0.get(usize::from(symbol / 64)).is_some_and(|word| word >> (symbol % 64) & 1 == 1)
    }

    /// The member that reads best in an example, and how much it would stand out there.
    pub(crate) fn plainest(self) -> Option<(Symbol, u32)> {
        const X: Symbols = Symbols([0, 1 << (b'x' - 64), 0, 0, 0]);
        const SLASH: Symbols = Symbols([1 << b'/', 0, 0, 0, 0]);
        const MARKS: Symbols = Symbols([1 << b'-' | 1 << b'.', 1 << (b'_' - 64), 0, 0, 0b1000]);
        const VISIBLE: Symbols = Symbols([u64::MAX << 33, u64::MAX >> 1, 0, 0, 0b0111]);
        const TIERS: [(Symbols, u32); 9] = [
            (X, 2),
            (Symbols::LOWER, 3),
            (Symbols::DIGITS, 3),
            (SLASH, 4),
            (Symbols::UPPER, 5),
            (MARKS, 6),
            (VISIBLE, 60),
            (Symbols::HIGH, 90),
            (Symbols::ALL, 120),
        ];
        TIERS.iter().find_map(|&(tier, cost)| Some(((self & tier).first()?, cost)))
    }

    fn first(self) -> Option<Symbol> {
        let (start, word) = (0..).step_by(64).zip(self.0).find(|(_, word)| *word != 0)?;
        Some(start + word.trailing_zeros() as Symbol)
    }

    /// The symbols that `spelling` turns into one of these.
    pub(super) fn before(self, spelling: Spelling) -> Self {
        if spelling == Spelling::Lower {
            let [_, letters, ..] = (self & Self::LOWER).0;
            return self & !Self::UPPER | Self([0, letters >> 32, 0, 0, 0]);
        }
        let bare = [BARE_SEMICOLON, BARE_PLUS].into_iter().filter(|&symbol| self.has(spelling.apply(symbol)));
        self & !Self::one(BARE_SEMICOLON) & !Self::one(BARE_PLUS) | bare.collect()
    }
}

/// A way to read each symbol as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Spelling {
    /// ASCII letters in lower case.
    Lower,
    /// A query's value, with `+` for a space.
    Form,
    /// A query's value, with `+` as it stands.
    Url,
}

impl Spelling {
    pub(super) fn apply(self, symbol: Symbol) -> Symbol {
        match (self, symbol) {
            (Self::Lower, _) if Symbols::UPPER.has(symbol) => symbol + 32,
            (Self::Form | Self::Url, BARE_SEMICOLON) => b';'.into(),
            (Self::Form, BARE_PLUS) => b' '.into(),
            (Self::Url, BARE_PLUS) => b'+'.into(),
            _ => symbol,
        }
    }
}

impl<T: Into<Symbol>> FromIterator<T> for Symbols {
    fn from_iter<I: IntoIterator<Item = T>>(symbols: I) -> Self {
        symbols.into_iter().fold(Self::NONE, |set, symbol| set | Self::one(symbol))
    }
}

impl BitOr for Symbols {
    type Output = Self;

    fn bitor(self, Self([v, w, x, y, z]): Self) -> Self {
        let [a, b, c, d, e] = self.0;
        Self([a | v, b | w, c | x, d | y, e | z])
    }
}

impl BitAnd for Symbols {
    type Output = Self;

    fn bitand(self, Self([v, w, x, y, z]): Self) -> Self {
        let [a, b, c, d, e] = self.0;
        Self([a & v, b & w, c & x, d & y, e & z])
    }
}

impl Not for Symbols {
    type Output = Self;

    fn not(self) -> Self {
        let [a, b, c, d, e] = self.0;
        Self([!a, !b, !c, !d, !e]) & Self::ALL
    }
}
