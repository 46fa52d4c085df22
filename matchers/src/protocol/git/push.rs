//! The start of a push: its commands, its certificate and its options, up to where the pack begins.
//!
//! Whatever git's own server would act on is found here, and what servers could read differently is refused.

use std::borrow::Cow;

use gix_packetline::{
    PacketLineRef,
    decode::{Stream, streaming},
};

use super::{Act, pattern::is_ref_name, route::is_object_id};
use crate::{Body, Denial, Extent, protocol::Stop};

/// Room for a mirror of a large repository.
const MAX_REFS: usize = 100_000;
/// People give a handful.
const MAX_OPTIONS: usize = 1000;

const MALFORMED: Denial =
    Denial::ambiguous("it is not a well-formed git push", "Send commands, a flush packet, any options and the pack.");
const BAD_REF: Denial = Denial::ambiguous(
    "it pushes to an invalid ref",
    "Use a full name under refs/ that git check-ref-format accepts, in at most 4,096 bytes of UTF-8.",
);

/// As much of a push as has been read.
#[derive(Default)]
pub(super) struct Push<'a> {
    pub(super) commands: Vec<Command<'a>>,
    options: Vec<Cow<'a, str>>,
    pub(super) wants_report: bool,
    pub(super) has_side_band: bool,
}

pub(super) struct Command<'a> {
    pub(super) name: Cow<'a, str>,
    /// The old one, a space and the new one.
    pub(super) ids: Cow<'a, [u8]>,
    deletes: bool,
}

struct Packets<'a> {
    rest: &'a [u8],
    is_whole: bool,
}

impl<'a> Push<'a> {
    pub(super) fn read(&mut self, body: Body<'a>) -> Result<(), Stop> {
        let (Body::Partial(rest) | Body::Whole(rest)) = body;
        let mut packets = Packets { rest, is_whole: matches!(body, Body::Whole(_)) };
        self.read_commands(&mut packets)?;
        // Options count whether or not they were announced, so no server's reading of the capabilities matters.
        if !packets.is_at_pack()? {
            while let Some(line) = packets.next()? {
                self.add_option(text(chomp(line))?.into())?;
            }
        }
        if packets.is_at_pack()? { Ok(()) } else { Err(MALFORMED.into()) }
    }

    pub(super) fn into_acts(self) -> Vec<Act<'a>> {
        let probe = self.commands.is_empty().then_some(Act::PushDiscovery);
        let act = |Command { name, deletes, .. }| if deletes { Act::Delete(name) } else { Act::Push(name) };
        let options = self.options.into_iter().map(Act::PushOption);
        self.commands.into_iter().map(act).chain(probe).chain(options).collect()
    }

    fn read_commands(&mut self, packets: &mut Packets<'a>) -> Result<(), Stop> {
        let mut is_signed = false;
        while let Some(line) = packets.next()? {
            let mut halves = chomp(line).splitn(2, |&byte| byte == 0);
            let line = halves.next().unwrap_or_default();
            for capability in halves.next().unwrap_or_default().split(u8::is_ascii_whitespace) {
                self.wants_report |= matches!(capability, b"report-status" | b"report-status-v2");
                self.has_side_band |= capability == b"side-band-64k";
            }
            match line {
                _ if line.strip_prefix(b"shallow ").is_some_and(is_object_id) => {}
                _ if is_signed => return Err(MALFORMED.into()),
                b"push-cert" if self.commands.is_empty() => {
                    is_signed = true;
                    self.read_certificate(packets)?;
                }
                _ => self.add_command(Command::of(line)?)?,
            }
        }
        Ok(())
    }

    /// The server joins a certificate's packets before it looks for lines.
    fn read_certificate(&mut self, packets: &mut Packets<'a>) -> Result<(), Stop> {
        let mut joined = Vec::new();
        loop {
            match packets.next()?.filter(|piece| !piece.contains(&0)).ok_or(MALFORMED)? {
                b"push-cert-end\n" => break,
                piece => joined.extend_from_slice(piece),
            }
        }
        let mut lines = joined.split(|&byte| byte == b'\n');
        for header in lines.by_ref().take_while(|line| !line.is_empty()) {
            if let Some(option) = header.strip_prefix(b"push-option ") {
                self.add_option(text(option)?.to_owned().into())?;
            } else if resembles_command(header) {
                return Err(MALFORMED.into());
            }
        }
        for line in lines.by_ref().take_while(|line| !line.starts_with(b"-----BEGIN ")) {
            let Command { name, ids, deletes } = Command::of(line)?;
            self.add_command(Command { name: name.into_owned().into(), ids: ids.into_owned().into(), deletes })?;
        }
        // Servers differ on which of several markers starts the signature.
        if self.commands.is_empty() || lines.any(resembles_command) { Err(MALFORMED.into()) } else { Ok(()) }
    }

    fn add_command(&mut self, command: Command<'a>) -> Result<(), Denial> {
        if self.commands.len() == MAX_REFS {
            return Err(Denial::TooLarge { what: "push has more than 100,000 refs", setting: None });
        }
        self.commands.push(command);
        Ok(())
    }

    fn add_option(&mut self, option: Cow<'a, str>) -> Result<(), Denial> {
        if self.options.len() == MAX_OPTIONS {
            return Err(Denial::TooLarge { what: "push has more than 1,000 options", setting: None });
        }
        if option.starts_with(char::is_whitespace) || option.contains(|c: char| c.is_control() && c != '\t') {
            let cause = "a push option starts with a blank or has a control character";
            return Err(Denial::ambiguous(cause, "Send each option as one line of text."));
        }
        self.options.push(option);
        Ok(())
    }
}

impl<'a> Command<'a> {
    fn of(line: &'a [u8]) -> Result<Self, Denial> {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        let (Some(old), Some(new), Some(name)) = (words.next(), words.next(), words.next()) else {
            return Err(MALFORMED);
        };
        if !is_object_id(old) || !is_object_id(new) || old.len() != new.len() {
            return Err(MALFORMED);
        }
        let name = str::from_utf8(name).ok().filter(|name| is_ref_name(name)).ok_or(BAD_REF)?;
        let ids = line.split_at(old.len() + 1 + new.len()).0.into();
        // A server that knows only SHA-1 might look no further than that.
        Ok(Self { name: name.into(), ids, deletes: new.starts_with(&[b'0'; 40]) })
    }
}

impl<'a> Packets<'a> {
    /// `None` is a flush. Some servers also end a list at the other special packets, and some read on.
    fn next(&mut self) -> Result<Option<&'a [u8]>, Stop> {
        let (line, length) = match streaming(self.rest).map_err(|_| MALFORMED)? {
            Stream::Complete { line: PacketLineRef::Data(line), bytes_consumed } => (Some(line), bytes_consumed),
            Stream::Complete { line: PacketLineRef::Flush, bytes_consumed } => (None, bytes_consumed),
            Stream::Incomplete { .. } if !self.is_whole => return Err(Stop::NeedsBody(Extent::More)),
            Stream::Complete { .. } | Stream::Incomplete { .. } => return Err(MALFORMED.into()),
        };
        self.rest = self.rest.get(length..).unwrap_or_default();
        Ok(line)
    }

    /// Whether no packet follows. A push that only deletes has no pack, and just ends.
    fn is_at_pack(&self) -> Result<bool, Stop> {
        match self.rest.first_chunk() {
            Some(start) => Ok(start == b"PACK"),
            None if self.is_whole => Ok(self.rest.is_empty()),
            None => Err(Stop::NeedsBody(Extent::More)),
        }
    }
}

fn resembles_command(line: &[u8]) -> bool {
    line.contains(&b' ') && line.get(..40).is_some_and(is_object_id)
}

fn chomp(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

fn text(bytes: &[u8]) -> Result<&str, Denial> {
    str::from_utf8(bytes).map_err(|_| Denial::ambiguous("a push option is not valid UTF-8", "Send it in UTF-8."))
}
