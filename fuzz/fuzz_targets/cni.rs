//! No input makes the CNI plugin take an enrolled pod for one that is not, or a container's id for a path. The installer's
//! entry goes into a configuration once, and comes out again.
#![no_main]
#![expect(dead_code, reason = "the plugin is a binary, so its files are compiled here whole")]

#[path = "../../sidecar/src/pod/install/chain.rs"]
mod chain;
#[path = "../../cni-plugin/src/failure.rs"]
mod failure;
#[path = "../../cni-plugin/src/input.rs"]
mod input;

use std::{
    env,
    ffi::{CString, OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use serde_json::{Value, json};
use tollkeep_sidecar::pod::{CNI_VERSIONS, MODE_ANNOTATION, SIDECAR_UID_ANNOTATION};

use crate::{
    chain::Chain,
    input::{Attachment, Config, Enrolment},
};

const PLUGIN: &str = "tollkeep-cni";
const VARIABLES: [&str; 3] = ["CNI_CONTAINERID", "CNI_IFNAME", "CNI_ARGS"];

unsafe extern "C" {
    /// glibc's `setenv` keeps a copy of every value for ever, and this keeps none.
    fn putenv(entry: *mut c_char) -> c_int;
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    match serde_json::from_slice(text) {
        Ok(json) => check_enrolment(&json),
        Err(_) if !text.contains(&0) => check_variables(OsStr::from_bytes(text)),
        Err(_) => {}
    }
    for chain in [true, false].into_iter().filter_map(|is_list| Chain::parse(text, is_list)) {
        let entry = || json!({"type": PLUGIN});
        let installed = chain.clone().with(entry());
        assert!(installed.clone().with(entry()) == installed && installed.clone().without() == chain.without());
    }
});

fn check_enrolment(json: &Value) {
    let annotations = &json["runtimeConfig"]["io.kubernetes.cri.pod-annotations"];
    let (mode, user) = (&annotations[MODE_ANNOTATION], annotations[SIDECAR_UID_ANNOTATION].as_str());
    match Config::parse(json.clone(), "ADD", "0.3.0").and_then(|config| config.enrolment()) {
        Err(failure) => assert!(failure.report("1.0.0")["code"].is_u64()),
        Ok(None) => assert!(mode.is_null(), "a pod in the mode {mode} gets no fence"),
        Ok(Some(Enrolment::Node)) => assert!(mode.is_null() || mode == "node"),
        Ok(Some(Enrolment::Sidecar { uid })) => assert!(uid != 0 && user.is_none_or(|user| user.parse() == Ok(uid))),
    }
}

fn check_variables(text: &OsStr) {
    let entries = VARIABLES.map(|name| CString::new([name.as_bytes(), b"=", text.as_bytes()].concat()).unwrap());
    for entry in &entries {
        // SAFETY: no other thread of the fuzzer reads the environment, and the entry is removed before it is freed.
        assert_eq!(unsafe { putenv(entry.as_ptr().cast_mut()) }, 0);
    }
    if let Ok(Attachment { container, .. }) = Attachment::from_environment() {
        assert_eq!(Path::new(&container).file_name(), Some(text));
    }
    if let Ok(name) = input::argument("K8S_POD_NAME") {
        assert!(text.to_string_lossy().split(';').any(|pair| pair == format!("K8S_POD_NAME={name}")));
    }
    for name in VARIABLES {
        // SAFETY: as above.
        unsafe { env::remove_var(name) };
    }
}
