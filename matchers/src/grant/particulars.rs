//! The calls of a request with their arguments, for a person who is asked to approve it.

use super::{Grant, hearing::Hearing, rule::Head};
use crate::{
    Body, Facts, Request,
    protocol::{Call, Input, pushed_ids},
};

/// What a request does, as far as a grant's rules read it. None of this text is inert.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Particulars {
    /// Of the first calls: what each is, as in `the MCP tool search`, and the start of its arguments.
    pub calls: Vec<(String, Vec<u8>)>,
    /// How many more there are.
    pub unlisted: usize,
    /// It is a git push, whose commands name by their ids all that the refs will lead to.
    pub is_push: bool,
}

impl Particulars {
    /// The calls that are listed.
    pub const MAX_CALLS: usize = 200;
    /// The arguments of one call end here, in the middle of a value if need be.
    pub const MAX_ARGUMENT_BYTES: usize = 128 * 1024;

    fn of(calls: &[Call<'_>], body: Body<'_>) -> Self {
        let is_push = calls.iter().any(Call::changes_a_ref);
        let mut ids = if is_push { pushed_ids(body) } else { Vec::new() }.into_iter();
        let spell = |call: &Call<'_>| {
            let ((kind, name), mut arguments) = (call.label(), vec![0; Self::MAX_ARGUMENT_BYTES]);
            let mut room = arguments.as_mut_slice();
            match call.changes_a_ref().then(|| ids.next()).flatten() {
                Some(ids) => drop(std::io::Write::write(&mut room, ids.as_bytes())),
                None => call.write_arguments(&mut room),
            }
            let length = Self::MAX_ARGUMENT_BYTES - room.len();
            arguments.truncate(length);
            arguments.shrink_to_fit();
            (format!("the {} {kind} {name}", call.protocol().title()), arguments)
        };
        let unlisted = calls.len().saturating_sub(Self::MAX_CALLS);
        Self { calls: calls.iter().take(Self::MAX_CALLS).map(spell).collect(), unlisted, is_push }
    }
}

impl Grant {
    /// Reads a request as a decision would. With `is_message`, `body` is a message of the WebSocket that it opened.
    pub fn particulars(&self, request: &Request<'_>, body: Body<'_>, is_message: bool, facts: &Facts) -> Particulars {
        let (head, input) = (Head::new(request), Input::new(request, body, is_message, facts));
        Particulars::of(&Hearing::open(self, &head, is_message, facts).certain_calls(&input), body)
    }
}
