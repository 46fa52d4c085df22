//! Searches for many secrets in one pass, at a cost that does not grow with their number.
//!
//! An ordinary secret, in any of its forms, is a run of visible characters. Only where such a run begins are four bytes
//! looked up among the anchors. So, as with one scanner, the time taken depends on no later byte of any secret.

use std::{
    cell::RefCell,
    ops::Range,
    sync::{Arc, Weak},
};

use super::{Scanner, needle::Anchor};

/// The sets of secrets that each thread keeps an index for.
const KEPT: usize = 16;
/// Few enough to stay in the processor's nearest cache, and enough that under 1% are set for a hundred secrets.
const FILTER_BITS: u32 = 17;
const BLOCK_BYTES: usize = u64::BITS as usize;
/// The runs that are looked for. Two lengths only, so that the choice says little about a secret's own.
const RUNS: (usize, usize) = (8, 16);

thread_local! {
    /// The most recently used is last.
    static RECENT: RefCell<Vec<Arc<Crowd>>> = const { RefCell::new(Vec::new()) };
}

/// An index of some scanners' anchors. It does not keep their secrets in memory.
pub(super) struct Crowd {
    members: Vec<Weak<Scanner>>,
    /// A bit for the hash of each anchor.
    filter: Vec<u64>,
    /// Each anchor with its member's place, in order.
    anchors: Vec<(Anchor, usize)>,
    /// Members whose secrets are no runs, and which search by themselves.
    loners: Vec<usize>,
    run: usize,
}

impl Crowd {
    pub(super) fn of<'a>(scanners: impl Iterator<Item = &'a Arc<Scanner>> + Clone) -> Arc<Self> {
        RECENT.with_borrow_mut(|recent| {
            let is_same =
                |crowd: &Arc<Self>| crowd.members.iter().map(Weak::as_ptr).eq(scanners.clone().map(Arc::as_ptr));
            let known = recent.iter().rposition(is_same).map(|place| recent.remove(place));
            let crowd = known.unwrap_or_else(|| Self::new(scanners).into());
            if recent.len() == KEPT {
                recent.remove(0);
            }
            recent.push(crowd.clone());
            crowd
        })
    }

    fn new<'a>(scanners: impl Iterator<Item = &'a Arc<Scanner>>) -> Self {
        let (members, anchors, loners) = Default::default();
        let mut crowd = Self { members, anchors, loners, filter: vec![0; (1 << FILTER_BITS) / 64], run: RUNS.1 };
        for (place, scanner) in scanners.enumerate() {
            crowd.members.push(Arc::downgrade(scanner));
            match scanner.shortest_run().filter(|&run| run >= RUNS.0) {
                Some(run) => {
                    crowd.run = if run < RUNS.1 { RUNS.0 } else { crowd.run };
                    crowd.anchors.extend(scanner.anchors().map(|anchor| (anchor, place)));
                }
                None => crowd.loners.push(place),
            }
        }
        crowd.anchors.sort_unstable();
        for (word, bit) in crowd.anchors.iter().map(|&(anchor, _)| filter_bit(anchor)) {
            crowd.filter.get_mut(word).into_iter().for_each(|word| *word |= bit);
        }
        crowd
    }

    /// Adds what every member's [`Scanner::find`] would. `member` gives the scanner at a place.
    pub(super) fn find<'a>(
        &self,
        text: &[u8],
        member: impl Fn(usize) -> Option<&'a Scanner>,
        found: &mut Vec<Range<usize>>,
    ) {
        self.loners.iter().filter_map(|&place| member(place)).for_each(|scanner| scanner.find(text, found));
        each_run_start(text, self.run, |start| {
            let Some(&anchor) = text.get(start..).and_then(<[u8]>::first_chunk) else { return };
            let (word, bit) = filter_bit(anchor);
            if self.filter.get(word).is_some_and(|word| word & bit != 0) {
                self.owners(anchor).filter_map(&member).for_each(|scanner| scanner.find_at(text, start, found));
            }
        });
    }

    fn owners(&self, anchor: Anchor) -> impl Iterator<Item = usize> {
        let from_there = self.anchors.iter().skip(self.anchors.partition_point(|&(known, _)| known < anchor));
        from_there.take_while(move |&&(known, _)| known == anchor).map(|&(_, place)| place)
    }
}

fn filter_bit(anchor: Anchor) -> (usize, u64) {
    let hash = u32::from_le_bytes(anchor).wrapping_mul(0x9e37_79b1) >> (u32::BITS - FILTER_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}

/// Visits each place in `text` that `run` visible characters follow. `run` is a power of two, up to a block.
fn each_run_start(text: &[u8], run: usize, mut visit: impl FnMut(usize)) {
    let (blocks, rest) = text.as_chunks::<BLOCK_BYTES>();
    let mut last = [0; BLOCK_BYTES];
    last.split_at_mut(rest.len()).0.copy_from_slice(rest);
    let mut masks = blocks.iter().chain([&last]).map(visible);
    let mut here = masks.next().unwrap_or_default();
    for offset in (0..text.len()).step_by(BLOCK_BYTES) {
        let next = masks.next().unwrap_or_default();
        let mut both = u128::from(next) << BLOCK_BYTES | u128::from(here);
        for doubling in 0..run.ilog2() {
            both &= both >> (1 << doubling);
        }
        let mut starts = both as u64;
        while starts != 0 {
            visit(offset + starts.trailing_zeros() as usize);
            starts &= starts - 1;
        }
        here = next;
    }
}

/// A bit for each byte that can be in a run. It has no branch, so that the compiler can use vectors.
fn visible(block: &[u8; BLOCK_BYTES]) -> u64 {
    /// Multiplying by this gathers the low bits of eight bytes in the top one.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; BLOCK_BYTES];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(byte.is_ascii_graphic() & (*byte != b'"'));
    }
    let eights = flags.as_chunks().0.iter().map(|&eight| u64::from_le_bytes(eight).wrapping_mul(GATHER) >> 56);
    eights.rev().fold(0, |mask, eight| mask << 8 | eight)
}
