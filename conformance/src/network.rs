//! The addresses of a test's network namespace. It has a loopback device and nothing else.
//!
//! Each range in [`ROUTED`] is delivered locally, so the mock upstream records a dial to any address in it, including
//! those that the gateway must never dial. Every other address is unreachable.

/// Where the mock resolver sends every name, unless told otherwise. It counts as public.
pub const PUBLIC: &str = "11.0.0.1";
/// Another public address of the mock upstream.
pub const PUBLIC_2: &str = "11.0.0.2";
/// A public IPv6 address of the mock upstream.
pub const PUBLIC_V6: &str = "2a00:1::1";
/// A public address with no route.
pub const UNREACHABLE: &str = "11.0.1.1";
/// A public address that belongs to an interface, and so to the gateway's own machine.
pub const NODE: &str = "11.0.2.1";

/// The ranges that reach the mock upstream, besides loopback and [`NODE`].
pub const ROUTED: &[(&str, u8)] = &[
    ("11.0.0.0", 24),
    ("10.0.0.0", 16),
    ("100.64.0.0", 24),
    ("172.16.0.0", 24),
    ("192.0.2.0", 24),
    ("192.168.0.0", 24),
    ("198.18.0.0", 15),
    ("240.0.0.0", 24),
    ("2a00:1::", 64),
    ("fd12::", 64),
    ("64:ff9b::", 96),
    ("2001::", 32),
    ("2001:db8::", 32),
    ("2002::", 16),
    ("::a00:0", 112),
];
