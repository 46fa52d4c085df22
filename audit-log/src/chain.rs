//! Seals lines and checkpoints for one writer. Nothing counts until it is known to have been written.

use std::{io, time::Instant};

use crate::{
    SigningKey,
    checkpoint::{Checkpoint, Reason, Remarks, VERSION, WriterId},
    hex::Hex,
    keys::Algorithm,
    seal::Link,
};

pub(crate) struct Chain {
    pub(crate) key: SigningKey,
    writer: WriterId,
    pub(crate) state: State,
}

#[derive(Clone, Copy)]
pub(crate) struct State {
    /// The log's last record, whoever wrote it.
    pub(crate) head: Link,
    pub(crate) has_started: bool,
    /// This writer's records since its last checkpoint, and when the first of them came.
    pub(crate) unsigned: u64,
    pub(crate) unsigned_since: Option<Instant>,
}

/// Sealed lines, and the state that holds once they are written.
pub(crate) struct Batch<'a> {
    chain: &'a Chain,
    pub(crate) bytes: &'a mut Vec<u8>,
    pub(crate) state: State,
    is_spoilt: bool,
}

impl Chain {
    pub(crate) fn new(key: SigningKey) -> io::Result<Self> {
        let state = State { head: Link::origin()?, has_started: false, unsigned: 0, unsigned_since: None };
        Ok(Self { key, writer: Hex::random()?, state })
    }

    pub(crate) fn batch<'a>(&'a self, bytes: &'a mut Vec<u8>) -> Batch<'a> {
        bytes.clear();
        Batch { chain: self, bytes, state: self.state, is_spoilt: false }
    }
}

impl State {
    pub(crate) fn count_record(&mut self) {
        self.unsigned += 1;
        self.unsigned_since.get_or_insert_with(Instant::now);
    }

    pub(crate) fn count_checkpoint(&mut self) {
        (self.unsigned, self.unsigned_since) = (0, None);
    }
}

impl Batch<'_> {
    /// Adds the checkpoint that must come first, if the writer is new or has something to remark on.
    pub(crate) fn introduce(&mut self, remarks: Remarks) {
        if !std::mem::replace(&mut self.state.has_started, true) {
            self.add_checkpoint(Reason::Start, remarks);
        } else if remarks != Remarks::default() || self.state.head.sequence == 0 {
            self.add_checkpoint(Reason::Continue, remarks);
        }
    }

    pub(crate) fn add_records(&mut self, mut lines: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', lines) {
            let (line, rest) = lines.split_at(end + 1);
            self.seal(line.trim_ascii_end(), None);
            self.state.count_record();
            lines = rest;
        }
    }

    pub(crate) fn add_checkpoint(&mut self, reason: Reason, remarks: Remarks) {
        let (Chain { key, writer, .. }, State { head, unsigned: records, .. }) = (self.chain, self.state);
        let checkpoint = Checkpoint {
            version: VERSION,
            reason,
            algorithm: Algorithm::EcdsaP384,
            public_key: key.public(),
            writer: *writer,
            records,
            remarks,
        };
        self.seal(checkpoint.spell(&head).as_bytes(), Some(key));
        self.state.count_checkpoint();
    }

    fn seal(&mut self, line: &[u8], key: Option<&SigningKey>) {
        match self.state.head.seal(line, key, self.bytes) {
            Some(link) => self.state.head = link,
            None => self.is_spoilt = true,
        }
    }

    /// Fails, and leaves nothing to write, if a checkpoint could not be signed.
    pub(crate) fn finish(&mut self) -> io::Result<State> {
        if self.is_spoilt {
            self.bytes.clear();
            return Err(io::Error::other("a checkpoint could not be signed"));
        }
        Ok(self.state)
    }
}
