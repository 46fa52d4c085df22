//! Adds the CA to the guest's own stores, for clients that heed no variable or did not inherit ours.
//!
//! The files are edited and not mounted over, so that the guest's package manager can still replace them.

use std::path::Path;
use std::{fs, io};

use super::files::{make_folder, replace};
use crate::error::Step;
use crate::trust::{CHROMIUM_SETTINGS, SYSTEM_BUNDLES, Trust};

/// The folders from which `update-ca-certificates` and `update-ca-trust` make the bundles anew.
const ANCHORS: &[&str] = &[
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
    "/etc/ca-certificates/trust-source/anchors",
];
/// Comes before our certificate in a bundle.
const MARK: &str = "# Tollkeep\n";
const END: &str = "-----END CERTIFICATE-----\n";

/// Changes only the stores that the system under `root` has.
pub(super) fn trust(root: &Path, trust: &Trust) -> io::Result<()> {
    let present = |paths: &'static [&str]| {
        paths.iter().filter_map(|path| root.join(path.trim_start_matches('/')).canonicalize().ok())
    };
    let ca = trust.ca_pem();
    for bundle in present(SYSTEM_BUNDLES) {
        let theirs = without_ours(&String::from_utf8_lossy(&fs::read(&bundle).step(bundle.display())?));
        update(&bundle, &[theirs.as_bytes(), MARK.as_bytes(), &ca].concat())?;
    }
    present(ANCHORS).try_for_each(|folder| update(&folder.join("tollkeep.crt"), &ca))?;
    present(CHROMIUM_SETTINGS)
        .try_for_each(|folder| update(&folder.join("policies/managed/tollkeep.json"), &trust.chromium_policy()))
}

fn without_ours(bundle: &str) -> String {
    let around = bundle.split_once(MARK).and_then(|(before, ours)| Some([before, ours.split_once(END)?.1].concat()));
    let rest = around.unwrap_or_else(|| bundle.into());
    if rest.is_empty() || rest.ends_with('\n') { rest } else { rest + "\n" }
}

/// A file that is right already is left alone, so an image that was prepared may be read-only.
fn update(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(());
    }
    let written = path.parent().map_or(Ok(()), make_folder).and_then(|()| replace(path, contents));
    written.step(format_args!("cannot add the CA to {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_ca_takes_the_place_of_the_last_and_the_systems_roots_stay() {
        let root = tempfile::tempdir().unwrap();
        let path = |path: &str| root.path().join(path);
        for folder in ["etc/ssl/certs", "usr/local/share/ca-certificates", "etc/chromium"] {
            fs::create_dir_all(path(folder)).unwrap();
        }
        fs::write(path("etc/ssl/certs/ca-certificates.crt"), "theirs").unwrap();
        std::os::unix::fs::symlink("certs/ca-certificates.crt", path("etc/ssl/cert.pem")).unwrap();
        [b"old", b"new"].iter().for_each(|ca| trust(root.path(), &Trust::new(*ca, &[])).unwrap());

        let new = format!("-----BEGIN CERTIFICATE-----\nbmV3\n{END}");
        let read = |file| fs::read_to_string(path(file)).unwrap();
        assert_eq!(read("etc/ssl/cert.pem"), format!("theirs\n{MARK}{new}"));
        assert_eq!(read("usr/local/share/ca-certificates/tollkeep.crt"), new);
        assert!(read("etc/chromium/policies/managed/tollkeep.json").contains("bmV3"));
        assert!(path("etc/ssl/cert.pem").is_symlink() && !path("etc/pki").exists());
    }
}
