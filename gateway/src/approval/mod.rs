//! What waits for a person: requests under `approval: required`, and rules that a sandbox proposes.
//!
//! A held request has passed every other check and has spent nothing. Its own task does the waiting, so it ends with
//! its client. Decisions come only from the [`Desk`], to which no sandbox has a way.

mod desk;
mod docket;
mod exhibit;
mod holds;
mod item;
mod proposal;
mod reach;
mod view;
mod wait;
mod webhook;

pub(crate) use self::{
    desk::{Decider, Desk, Order, Selection},
    docket::Docket,
    exhibit::{Exhibit, Passage},
    holds::Holds,
    item::Item,
    proposal::{MAX_PROPOSAL_BYTES, Rejected, consider, propose},
    view::{Listing, View},
    wait::{obtain, still_holds},
    webhook::{SignedDecision, Webhook},
};
