//! Notices that an HTTP/2 client is in the middle of a block of headers, which the h2 library tells nobody.
//!
//! This only picks a deadline. It reads the frames' own headers, and leaves all checks to the library.

const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(super) struct Blocks {
    start: Vec<u8>,
    payload_left: usize,
    is_open: bool,
    /// The frame that is being read ends its block.
    is_last: bool,
}

impl Blocks {
    pub(super) fn new() -> Self {
        Self { start: Vec::new(), payload_left: PREFACE_BYTES, is_open: false, is_last: false }
    }

    /// Takes the client's next bytes, and says whether they end inside a block.
    pub(super) fn follow(&mut self, mut bytes: &[u8]) -> bool {
        loop {
            let skipped = self.payload_left.min(bytes.len());
            self.payload_left -= skipped;
            if self.payload_left == 0 && self.is_last {
                (self.is_open, self.is_last) = (false, false);
            }
            let rest = bytes.split_at(skipped).1;
            let (taken, rest) = rest.split_at((HEADER_BYTES - self.start.len()).min(rest.len()));
            bytes = rest;
            self.start.extend_from_slice(taken);
            let [a, b, c, kind, flags, _, _, _, _] = *self.start.as_slice() else { return self.is_open };
            self.payload_left = usize::from(a) << 16 | usize::from(b) << 8 | usize::from(c);
            if matches!(kind, HEADERS | CONTINUATION) {
                (self.is_open, self.is_last) = (true, flags & END_HEADERS != 0);
            }
            self.start.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_open_until_the_last_byte_of_its_last_frame_at_any_split() {
        let begun = [0, 0, 1, HEADERS, 0, 0, 0, 0, 1, 0x82];
        let data = [&[0, 0, 10, 0, 0, 0, 0, 0, 1][..], &begun].concat();
        let steps: [(&[u8], bool); 6] = [
            (&[HEADERS; PREFACE_BYTES], false),
            (&data, false),
            (&begun, true),
            (&[0, 0, 2, CONTINUATION, END_HEADERS, 0, 0, 0, 1, 0x87], true),
            (&[0x84], false),
            (&[0, 0, 0, HEADERS, END_HEADERS, 0, 0, 0, 3], false),
        ];
        for size in 1..=PREFACE_BYTES {
            let mut blocks = Blocks::new();
            for (bytes, is_open) in steps {
                let found = bytes.chunks(size).fold(false, |_, chunk| blocks.follow(chunk));
                assert_eq!(found, is_open, "{bytes:?} in reads of {size}");
            }
        }
    }
}
