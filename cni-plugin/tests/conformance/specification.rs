//! The commands and errors of CNI.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::gateway::UNWANTED;
use crate::node::{OUTSIDE, Primary, accept, assert_fails, assert_joined, at, call, on_a_node, sh};

const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];

#[test]
fn each_version_has_its_commands() {
    on_a_node(|node| {
        let answer = call("VERSION", &[], r#"{"cniVersion": "0.4.0"}"#);
        assert_eq!(answer, Ok(json!({"cniVersion": "0.4.0", "supportedVersions": VERSIONS})));
        for (number, version) in (2..).zip(VERSIONS) {
            let mut pod = node.pod(&format!("pod{number}"), number, Primary::Bridge, Some("node"));
            pod.config["cniVersion"] = version.into();
            assert_eq!(pod.call("ADD"), Ok(pod.config["prevResult"].clone()));
            let told = node.gateway.pods.lock().unwrap()[&pod.name].0.clone();
            assert_eq!([told.namespace, told.name, told.uid], ["team", &pod.name, &format!("uid-{}", pod.name)]);
            for (command, since) in [("CHECK", "0.4.0"), ("STATUS", "1.1.0"), ("DEL", "0.3.0"), ("GC", "1.1.0")] {
                match pod.call(command) {
                    answer if version < since => assert_fails(answer, 1, since),
                    answer => assert_eq!(answer, Ok(Value::Null)),
                }
            }
            assert_eq!((node.fences(), node.gateway.known().len()), (0, 0));
        }
    });
}

#[test]
fn bad_input_gets_its_code_and_changes_nothing() {
    on_a_node(|node| {
        let mut pod = node.pod("pod", 2, Primary::Bridge, Some("node"));
        for (name, value, code, text) in [
            ("CNI_COMMAND", "", 4, "CNI_COMMAND"),
            ("CNI_COMMAND", "PUT", 4, "PUT"),
            ("CNI_CONTAINERID", "../x", 4, "CNI_CONTAINERID"),
            ("CNI_CONTAINERID", "a/b", 4, "CNI_CONTAINERID"),
            ("CNI_CONTAINERID", &"a".repeat(256), 4, "255"),
            ("CNI_IFNAME", "", 4, "CNI_IFNAME"),
            ("CNI_NETNS", "", 4, "CNI_NETNS"),
            ("CNI_NETNS", "/proc/self/ns/net", 8, "node's own"),
            ("CNI_NETNS", "/dev/null", 8, "not a network namespace"),
            ("CNI_ARGS", "K8S_POD_NAMESPACE=a;K8S_POD_NAME=b", 4, "K8S_POD_UID"),
        ] {
            assert_fails(pod.call_with("ADD", &[(name, value)]), code, text);
        }
        assert_fails(call("ADD", &[], "{"), 6, "not JSON");
        let (good, mode) = (pod.config.clone(), "/runtimeConfig/io.kubernetes.cri.pod-annotations/tollkeep.io~1mode");
        for (place, value, code, text) in [
            ("/cniVersion", json!("0.2.0"), 1, "0.3.1"),
            ("/cniVersion", json!("2.0.0"), 1, "1.1.0"),
            ("/prevResult", Value::Null, 7, "after the primary"),
            ("/runDir", json!(7), 7, "bad configuration"),
            (mode, json!("Node"), 7, "node or sidecar"),
            (mode, json!("sidecar"), 7, "sidecar-uid"),
        ] {
            *pod.config.pointer_mut(place).unwrap() = value;
            assert_fails(pod.call("ADD"), code, text);
            pod.config = good.clone();
        }
        assert_eq!(node.fences(), 0);
        pod.call("ADD").unwrap();
    });
}

#[test]
fn i5_without_a_gateway_only_enrolled_pods_fail() {
    on_a_node(|node| {
        node.kill_gateway();
        let enrolled = node.pod("enrolled", 2, Primary::Bridge, Some("node"));
        assert_fails(enrolled.call("ADD"), 11, "does not answer");
        assert_eq!(enrolled.call("DEL"), Ok(Value::Null));

        let mut plain = node.pod("plain", 3, Primary::Bridge, None);
        for runtime_config in [plain.config["runtimeConfig"].clone(), json!({}), Value::Null] {
            plain.config["runtimeConfig"] = runtime_config;
            assert_eq!(plain.call("ADD"), Ok(plain.config["prevResult"].clone()));
            for command in ["CHECK", "STATUS", "GC", "DEL"] {
                assert_eq!(plain.call(command), Ok(Value::Null));
            }
        }
        let server = TcpListener::bind(at(OUTSIDE[0], 443)).unwrap();
        assert_joined(&plain.connect(at(OUTSIDE[0], 443)).unwrap(), &accept(&server));
        assert_eq!(node.fences(), 0);
    });
}

#[test]
fn i5_a_pod_that_the_gateway_refuses_is_left_with_no_way_out() {
    on_a_node(|node| {
        let pod = node.pod(UNWANTED, 2, Primary::Bridge, Some("node"));
        assert_fails(pod.call("ADD"), 101, "no room");
        assert!(!sh("ip link").contains(&pod.link));
        assert_eq!((node.fences(), pod.call("DEL")), (0, Ok(Value::Null)));
    });
}

#[test]
fn del_can_be_repeated_and_needs_neither_gateway_nor_pod() {
    on_a_node(|node| {
        let mut pods = [node.fenced("living", 2, Primary::Bridge), node.fenced("dead", 3, Primary::Bridge)];
        node.kill_gateway();
        for pod in &mut pods {
            if pod.name == "dead" {
                pod.stop();
            }
            (pod.config["prevResult"], pod.config["runtimeConfig"]) = (Value::Null, Value::Null);
            for _ in 0..2 {
                assert_eq!(pod.call_with("DEL", &[("CNI_NETNS", ""), ("CNI_ARGS", "")]), Ok(Value::Null));
                assert!(!sh("ip link").contains(&pod.link));
            }
        }
        assert_eq!(node.fences(), 0);
    });
}

#[test]
fn a_fence_whose_del_never_came_goes_at_the_next_add() {
    on_a_node(|node| {
        let (mut missed, _kept) = (node.fenced("missed", 2, Primary::Bridge), node.fenced("kept", 3, Primary::Bridge));
        missed.stop();
        node.pod("heir", 2, Primary::Bridge, None).call("ADD").unwrap();
        assert!(!sh("ip link").contains(&missed.link));
        assert_eq!((node.fences(), node.gateway.known()), (1, vec!["kept".into()]));
    });
}

#[test]
fn gc_removes_only_what_is_stale_in_its_own_network() {
    on_a_node(|node| {
        let (mut valid, stale) = (node.fenced("valid", 2, Primary::Bridge), node.fenced("stale", 3, Primary::Bridge));
        let mut foreign = node.pod("foreign", 4, Primary::Bridge, Some("node"));
        foreign.config["name"] = "another".into();
        foreign.call("ADD").unwrap();
        valid.config["cni.dev/valid-attachments"] = json!([{"containerID": "valid", "ifname": "eth0"}]);
        assert_eq!(call("GC", &[], &valid.config.to_string()), Ok(Value::Null));
        assert_eq!((node.fences(), node.gateway.known()), (2, vec!["foreign".into(), "valid".into()]));
        assert_eq!(valid.call("CHECK"), Ok(Value::Null));
        assert_fails(stale.call("CHECK"), 102, "no fence");
    });
}

#[test]
fn many_pods_can_be_added_at_once() {
    on_a_node(|node| {
        let pods: Vec<_> =
            (2..26).map(|number| node.pod(&format!("pod{number}"), number, Primary::Bridge, Some("node"))).collect();
        for (commands, left) in [(&["ADD", "CHECK"][..], pods.len()), (&["DEL"], 0)] {
            std::thread::scope(|scope| {
                for pod in &pods {
                    scope.spawn(move || commands.iter().for_each(|command| drop(pod.call(command).unwrap())));
                }
            });
            assert_eq!(node.fences(), left);
        }
    });
}
