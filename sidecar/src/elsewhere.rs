//! Other systems than Linux have no fence. They get only the trust files and the protection of the gateway's process.

use crate::{Error, Need};

/// Always fails here.
pub fn probe() -> Result<(), Error> {
    let remedy = "Run untrusted code in a Linux VM, and attach that to `tollkeep serve` with `vsock_uds`.".into();
    Err(Error::Unavailable { need: Need::Namespaces, cause: "only Linux has them".into(), remedy })
}

/// No process is ever an init here.
pub fn init_if_requested() {}
