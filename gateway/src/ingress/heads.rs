//! Sees two things about an HTTP/1 request's head that hyper does not tell: that one has begun, and whether its first
//! line held a `#`, which hyper cuts off in silence.
//!
//! This parses nothing, and decides nothing about framing. It rations what hyper may read, stopping at each blank line
//! and at the end of each body of known length. So when hyper hands over a request, its head is the last ration.

use memchr::memchr;

#[derive(Default)]
pub(super) struct Heads {
    /// Bytes of a body of known length, which need no look.
    body_left: u64,
    line_has_text: bool,
    past_first_line: bool,
    first_line_has_hash: bool,
    last_had_fragment: bool,
    /// Something has come since the last request and its body of known length.
    has_more: bool,
}

impl Heads {
    /// How many of these bytes hyper may have now. At least one, unless there are none.
    pub(super) fn ration(&mut self, bytes: &[u8]) -> usize {
        if self.body_left > 0 {
            let count = usize::try_from(self.body_left).map_or(bytes.len(), |left| left.min(bytes.len()));
            self.body_left -= count as u64;
            return count;
        }
        self.has_more |= !bytes.is_empty();
        let mut rest = bytes;
        while !rest.is_empty() {
            let (line, after) = rest.split_at(memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            rest = after;
            self.first_line_has_hash |= !self.past_first_line && memchr(b'#', line).is_some();
            self.line_has_text |= line.iter().any(|byte| !matches!(byte, b'\r' | b'\n'));
            if !line.ends_with(b"\n") {
                break;
            }
            if std::mem::take(&mut self.line_has_text) {
                self.past_first_line = true;
            } else if std::mem::take(&mut self.past_first_line) {
                self.last_had_fragment = std::mem::take(&mut self.first_line_has_hash);
                break;
            }
        }
        bytes.len() - rest.len()
    }

    /// Call when hyper hands over a request, with the length of its body if known. Says whether it had a fragment.
    pub(super) fn accept(&mut self, body_length: Option<u64>) -> bool {
        (self.body_left, self.has_more) = (body_length.unwrap_or_default(), false);
        self.last_had_fragment
    }

    /// Whether hyper has had all of the last request, and nothing else.
    pub(super) fn is_even(&self) -> bool {
        self.body_left == 0 && !self.has_more
    }

    pub(super) fn is_in_head(&self) -> bool {
        self.line_has_text || self.past_first_line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_line_counts_however_the_bytes_arrive() {
        let messages = [
            ("POST /a HTTP/1.1\r\nReferer: /x#y\r\n\r\n", "GET /a#b HTTP/1.1\r\n", true, false),
            ("GET /a#b HTTP/1.1\nHost: h\n\n", "", true, true),
            ("POST /a HTTP/1.1\r\n\r\n", "5\r\n#\n\n#\n\r\n0\r\n\r\n", false, false),
            ("\r\nGET /a HTTP/1.1\r\n\r\n", "", true, false),
            ("GET /a?# HTTP/1.1\r\n\r\n", "", true, true),
        ];
        let wire: String = messages.iter().flat_map(|(head, body, ..)| [*head, *body]).collect();
        for size in 1..=wire.len() {
            let (mut heads, mut at, mut end) = (Heads::default(), 0, 0);
            let mut read_to = |heads: &mut Heads, end: usize| {
                while at < end {
                    at += heads.ration(&wire.as_bytes()[at..wire.len().min(at + size)]);
                }
                assert_eq!(at, end, "reads of {size} ran past the end of a message");
            };
            for (head, body, has_length, has_fragment) in messages {
                read_to(&mut heads, end + head.len());
                assert_eq!(heads.accept(has_length.then_some(body.len() as u64)), has_fragment, "{head:?}");
                end += head.len() + body.len();
                read_to(&mut heads, end);
                assert!(!heads.is_in_head());
            }
        }
    }
}
