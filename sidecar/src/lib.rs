//! What stands beside a sandbox: network capture and trust files.
