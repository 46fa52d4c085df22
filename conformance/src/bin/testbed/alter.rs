//! What root of a container could do to its own network.

use std::{ffi::OsStr, fs::File, io};

use nix::sched::{CloneFlags, setns};

use crate::routes::{ask, attribute, kernel, message, outcome};

pub(crate) fn alter(netns: &OsStr, how: &OsStr) -> io::Result<()> {
    setns(File::open(netns)?, CloneFlags::CLONE_NEWNET)?;
    match how.to_str() {
        Some("add-link") => {
            let info = attribute(libc::IFLA_LINKINFO, &attribute(libc::IFLA_INFO_KIND, b"veth"));
            ask(&kernel(libc::NETLINK_ROUTE)?, libc::RTM_NEWLINK, &[&[0; 16], &info])
        }
        Some("flush-rules") => {
            let boundary = |kind: i32| message(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
            let flush = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_DELTABLE) as u16;
            let flush = message(flush, libc::NLM_F_ACK, &[0; 4]);
            let batch = [boundary(libc::NFNL_MSG_BATCH_BEGIN), flush, boundary(libc::NFNL_MSG_BATCH_END)];
            outcome(&kernel(libc::NETLINK_NETFILTER)?, &batch.concat())
        }
        _ => Err(io::Error::other("no such alteration")),
    }
}
