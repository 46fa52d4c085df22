//! A whole gateway inside the fuzzer, with no socket.

use std::{fs, path::Path};

use tollkeep_gateway::{Gateway, Sandbox, Server, StateDir, config::Config};
use tollkeep_matchers::Grant;

use crate::stream::RUNTIME;

/// The rates follow the real clock, and would pace the fuzzer.
const CONFIG: &str = "limits: {lookups: 1000000, certificates: 1000000}";

/// One that lasts as long as the process. `grant` must allow nothing that its target can ask for.
pub fn sandbox(grant: &str) -> Sandbox {
    let folder = tempfile::tempdir().unwrap().keep();
    fs::write(folder.join("tollkeep.yaml"), CONFIG).unwrap();
    let (config, state) = (Config::load(&folder.join("tollkeep.yaml")).unwrap(), StateDir::open(&folder).unwrap());
    RUNTIME.block_on(async {
        let gateway = Gateway::start(&state, &config, Path::new("/dev/null")).await.unwrap();
        let server = Box::leak(Box::new(Server::embedded(gateway, None).unwrap()));
        server.sandbox("fuzz", Grant::parse("grant", grant.as_bytes()).unwrap()).await.unwrap()
    })
}
