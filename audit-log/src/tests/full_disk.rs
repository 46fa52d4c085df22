//! A batch of which a part stays, as in an append-only file on a full disk.

use std::fs;

use super::{RECORD, Site};
use crate::{
    Expectation, Rotation,
    chain::Chain,
    checkpoint::{Reason, Remarks},
    store::Store,
};

/// After one record, a batch of two records, a checkpoint and two more fails `short` bytes before the end of `lines` lines.
fn failed(site: &Site, lines: usize, short: usize) -> (Store, Chain) {
    let (mut store, mut chain) = (Store::open(&site.path(), &site.options).unwrap(), Chain::new(site.key()).unwrap());
    let mut sealed = Vec::new();
    store.write(&mut chain, (RECORD.as_bytes(), None), &mut sealed).unwrap();
    let mut batch = chain.batch(&mut sealed);
    batch.add_records(RECORD.repeat(2).as_bytes());
    batch.add_checkpoint(Reason::Interval, Remarks::default());
    batch.add_records(RECORD.repeat(2).as_bytes());
    let stayed = memchr::memchr_iter(b'\n', &sealed).nth(lines - 1).unwrap() + 1 - short;
    let length = fs::metadata(site.path()).unwrap().len();
    site.append(str::from_utf8(&sealed[..stayed]).unwrap());
    store.own_up(&mut chain, length, &sealed, stayed);
    (store, chain)
}

fn finish((mut store, mut chain): (Store, Chain)) {
    store.write(&mut chain, (RECORD.as_bytes(), Some(Reason::Stop)), &mut Vec::new()).unwrap();
}

#[test]
fn what_stayed_of_a_failed_batch_is_counted_exactly() {
    for (lines, unsigned) in [(1, 2), (2, 3), (3, 0), (4, 1), (5, 2)] {
        for short in [0, 1, 2, 40] {
            let site = Site::new(Rotation::default());
            let (store, chain) = failed(&site, lines, short);
            if short < 2 {
                assert_eq!((chain.state.unsigned, chain.state.unsigned_since.is_some()), (unsigned, unsigned > 0));
            }
            finish((store, chain));
            let report = site.intact();
            assert_eq!((report.uncounted, report.torn_lines, report.closed), (0, u64::from(short > 1), true));
        }
    }
}

#[test]
fn what_stayed_of_a_failed_batch_cannot_be_removed_unnoticed() {
    for short in [0, 1] {
        let site = Site::new(Rotation::default());
        let writer = failed(&site, 2, short);
        site.edit(|lines| drop(lines.pop()));
        finish(writer);
        assert!(site.verify(Expectation::default()).flaw.is_some());
    }
}
