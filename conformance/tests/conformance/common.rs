//! Grants and loops that many tests share.

use tollkeep_conformance::{Sandbox, Version};

/// Every host under example.com, with no secret.
pub(crate) const OPEN: &str = "allow: [{id: open, host: '**.example.com', scheme: [http, https]}]";

/// The two hosts of the usual secret, with it, and one more host without.
pub(crate) const BROKERED: &str = "
    allow:
      - {id: api, host: [api.example.com, h2.example.com], secret: github}
      - {id: other, host: other.example.com}";

/// The mock speaks HTTP/1.1 as the first, and HTTP/2 as the second.
pub(crate) const HOSTS: [&str; 2] = ["api.example.com", "h2.example.com"];

/// Each version at the client, with each version at the upstream.
pub(crate) fn each_version_pair(sandbox: &Sandbox, mut test: impl FnMut(&Sandbox, &str)) {
    for version in Version::ALL {
        for host in HOSTS {
            eprintln!("{version:?} to {host}");
            test(&sandbox.speaking(version), host);
        }
    }
}
