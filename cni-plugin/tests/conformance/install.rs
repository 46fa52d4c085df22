//! The plugin's place in a node's configuration.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::{Value, json};
use tollkeep_sidecar::pod::{Installer, Removal};

use crate::node::{PLUGIN, Primary, on_a_node};

fn installer(folder: &Path) -> Installer {
    let [bin_folder, conf_folder, run_folder] = ["bin", "net.d", "run"].map(|name| folder.join(name));
    [&bin_folder, &conf_folder].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let installer = Installer { bin_folder, conf_folder, run_folder };
    installer.copy_plugin(Path::new(PLUGIN)).unwrap();
    installer
}

fn list(plugins: &[&str]) -> Value {
    let plugins: Vec<_> = plugins.iter().map(|kind| json!({"type": kind, "mtu": 1450})).collect();
    json!({"cniVersion": "1.0.0", "name": "pods", "disableCheck": true, "plugins": plugins})
}

fn write(installer: &Installer, name: &str, contents: impl ToString) {
    fs::write(installer.conf_folder.join(name), contents.to_string()).unwrap();
}

fn read(installer: &Installer, name: &str) -> Value {
    serde_json::from_slice(&fs::read(installer.conf_folder.join(name)).unwrap()).unwrap()
}

fn plugins(installer: &Installer, name: &str) -> Vec<String> {
    let list = read(installer, name);
    list["plugins"].as_array().unwrap().iter().map(|plugin| plugin["type"].as_str().unwrap().into()).collect()
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_list_that_the_runtime_picks_gets_the_plugin_and_gets_it_back() {
    let folder = tempfile::tempdir().unwrap();
    let installer = installer(folder.path());
    assert_eq!(fs::metadata(installer.plugin()).unwrap().permissions().mode() & 0o777, 0o755);
    assert!(installer.chain().unwrap_err().to_string().contains("no configuration yet"));
    write(&installer, "00-notes.txt", list(&["ignored"]));
    write(&installer, "01-broken.conflist", "{");
    write(&installer, "10-a.conflist", list(&["calico", "portmap"]));
    write(&installer, "20-b.conflist", list(&["bridge"]));
    let first = installer.conf_folder.join("10-a.conflist");
    fs::set_permissions(&first, PermissionsExt::from_mode(0o640)).unwrap();
    for _rewrite in 0..2 {
        assert!(installer.check().is_err());
        assert_eq!(installer.chain().unwrap(), std::slice::from_ref(&first));
        installer.check().unwrap();
        assert!(installer.chain().unwrap().is_empty());
        assert_eq!(plugins(&installer, "10-a.conflist"), ["calico", "portmap", "tollkeep-cni"]);
        write(&installer, "10-a.conflist", list(&["calico", "portmap"]));
    }
    assert_eq!(fs::metadata(&first).unwrap().permissions().mode() & 0o777, 0o640);

    // An earlier release's entry is brought up to date, without a fight for the last place.
    write(&installer, "10-a.conflist", list(&["calico", "tollkeep-cni", "istio-cni"]));
    installer.chain().unwrap();
    assert_eq!(plugins(&installer, "10-a.conflist"), ["calico", "tollkeep-cni", "istio-cni"]);
    assert_eq!(
        read(&installer, "10-a.conflist")["plugins"][1]["capabilities"]["io.kubernetes.cri.pod-annotations"],
        true
    );

    write(&installer, "05-new.conflist", list(&["cilium-cni"]));
    installer.chain().unwrap();
    assert_eq!(plugins(&installer, "05-new.conflist"), ["cilium-cni", "tollkeep-cni"]);
    assert_eq!(read(&installer, "10-a.conflist"), list(&["calico", "istio-cni"]));

    assert_eq!(installer.unchain().unwrap(), Removal::Done);
    installer.delete_plugin().unwrap();
    assert_eq!(read(&installer, "05-new.conflist"), list(&["cilium-cni"]));
    assert_eq!(read(&installer, "20-b.conflist"), list(&["bridge"]));
    assert_eq!((names(&installer.conf_folder).len(), names(&installer.bin_folder).len()), (5, 0));
}

#[test]
fn a_single_plugins_file_is_left_alone_and_followed() {
    for name in ["10-net.conf", "10-net.json"] {
        let folder = tempfile::tempdir().unwrap();
        let installer = installer(folder.path());
        for mtu in [1500, 9000] {
            let single = json!({"cniVersion": "0.3.1", "name": "pods", "type": "ptp", "mtu": mtu});
            write(&installer, name, &single);
            installer.chain().unwrap();
            installer.check().unwrap();
            assert_eq!(names(&installer.conf_folder), ["10-net-tollkeep.conflist", name]);
            let ours = read(&installer, "10-net-tollkeep.conflist");
            assert_eq!(
                [&ours["cniVersion"], &ours["name"], &ours["plugins"][0]],
                [&json!("0.3.1"), &json!("pods"), &single]
            );
            assert_eq!((ours["plugins"][1]["type"].as_str(), read(&installer, name)), (Some("tollkeep-cni"), single));
        }
        installer.unchain().unwrap();
        assert_eq!(names(&installer.conf_folder), [name]);

        // A primary that withdraws its file means the node not to be ready.
        installer.chain().unwrap();
        fs::remove_file(installer.conf_folder.join(name)).unwrap();
        installer.chain().unwrap();
        assert!(names(&installer.conf_folder).is_empty() && installer.check().is_err());
    }
}

#[test]
fn a_configuration_that_cannot_be_served_is_not_touched() {
    let folder = tempfile::tempdir().unwrap();
    let installer = installer(folder.path());
    let mut old = list(&["flannel"]);
    old["cniVersion"] = "0.2.0".into();
    write(&installer, "10-old.conflist", &old);
    assert!(installer.chain().unwrap_err().to_string().contains("cniVersion is \"0.2.0\""));
    assert_eq!(read(&installer, "10-old.conflist"), old);
    symlink("/only/on/the/node", installer.conf_folder.join("05-link.conflist")).unwrap();
    assert!(installer.chain().unwrap_err().to_string().contains("05-link.conflist"));
}

#[test]
fn a_list_whose_plugins_are_in_a_folder_is_not_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let installer = installer(folder.path());
    write(&installer, "10-a.conflist", json!({"cniVersion": "1.1.0", "name": "pods"}));
    fs::create_dir(installer.conf_folder.join("pods")).unwrap();
    write(&installer, "pods/bridge.conf", json!({"type": "bridge"}));
    write(&installer, "20-b.conflist", list(&["bridge"]));
    for error in [installer.chain().unwrap_err(), installer.check().unwrap_err()].map(|error| error.to_string()) {
        assert!(error.contains("10-a.conflist") && error.contains("no `plugins`"), "{error}");
    }
    assert_eq!(read(&installer, "20-b.conflist"), list(&["bridge"]));
    assert_eq!(installer.unchain().unwrap(), Removal::Done);
}

#[test]
fn the_version_is_the_highest_that_libcni_knows_of_both_keys() {
    let folder = tempfile::tempdir().unwrap();
    let installer = installer(folder.path());
    for (mut file, is_served) in [
        (json!({"cniVersions": ["0.2.0", "1.1.0", "0.1.0"]}), true),
        (json!({"cniVersion": "0.2.0", "cniVersions": ["1.0.0"]}), true),
        (json!({"cniVersion": "1.0.0", "cniVersions": ["0.2.0", "1.10.0"]}), true),
        (json!({"cniVersion": "2.0.0", "cniVersions": ["0.4.0"]}), true),
        (json!({"cniVersion": "1.0.0", "cniVersions": ["1.0.1"]}), false),
        (json!({"cniVersions": ["0.2.0", "2.0.0"]}), false),
    ] {
        file["name"] = "pods".into();
        file["plugins"] = json!([{"type": "bridge"}]);
        write(&installer, "10-a.conflist", &file);
        assert_eq!(installer.chain().is_ok(), is_served, "{file}");
    }
}

#[test]
fn an_uninstall_waits_for_the_last_fenced_pod() {
    on_a_node(|node| {
        let installer = installer(&node.folder);
        write(&installer, "10-a.conflist", list(&["bridge"]));
        installer.chain().unwrap();
        let pods = [node.fenced("first", 2, Primary::Bridge), node.fenced("last", 3, Primary::Bridge)];
        node.kill_gateway();
        assert_eq!(installer.unchain().unwrap(), Removal::Deferred(2));
        for mut pod in pods {
            assert!(installer.plugin().exists());
            pod.config["leaving"] = read(&installer, "10-a.conflist")["plugins"][1]["leaving"].clone();
            pod.call("DEL").unwrap();
        }
        assert_eq!(read(&installer, "10-a.conflist"), list(&["bridge"]));
        assert!(names(&installer.bin_folder).is_empty());
    });
}
