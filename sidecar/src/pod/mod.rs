//! Fences a Kubernetes pod, from outside it (node mode) or from inside (sidecar mode).

mod protocol;

use std::net::{Ipv4Addr, Ipv6Addr};

pub use protocol::{Call, Gateway, Node, Pod, serve};

/// Holds the gateway's socket and the pods' fences, under the same path on the node and in the gateway's pod.
pub const RUN_FOLDER: &str = "/run/tollkeep";
/// The pod annotation by which the plugin knows an enrolled pod: `node` or `sidecar`.
pub const MODE_ANNOTATION: &str = "tollkeep.io/mode";
/// In sidecar mode, this user's traffic is the only traffic that is not captured.
pub const SIDECAR_UID: u32 = 8655;
/// In sidecar mode, captured TCP and DNS arrive at this port of 127.0.0.1 and ::1. Binding it takes no capability.
pub const SIDECAR_PORT: u16 = 18655;

/// Where the gateway listens in a fence: RFC 7600's dummy address, which no network routes.
pub(crate) const FENCE_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
/// Its counterpart, in a unique local prefix of our own.
pub(crate) const FENCE_V6: Ipv6Addr = Ipv6Addr::new(0xfd74, 0x6f6c, 0x6c6b, 0, 0, 0, 0, 8);
