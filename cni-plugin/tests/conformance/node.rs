//! A node with no route out, and its pods. "Outside" is a pair of addresses that the node delivers to itself.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io, thread};

use serde_json::{Value, json};
use socket2::SockRef;
use tollkeep_sidecar::pod::{self, Namespace};

use crate::gateway::Gateway;

pub(crate) const PLUGIN: &str = env!("CARGO_BIN_EXE_tollkeep-cni");
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
pub(crate) const OUTSIDE: [&str; 2] = ["11.0.0.1", "2a00:1::1"];
pub(crate) const NODE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// Names the test's folder, in the process that is isolated.
const FOLDER: &str = "CONFORMANCE_FOLDER";

/// Runs `test` again, alone, as root of new user, network, mount and PID namespaces.
pub(crate) fn on_a_node(test: impl FnOnce(&Node)) {
    if let Some(folder) = env::var_os(FOLDER) {
        return test(&Node::new(folder.into()));
    }
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .args(["timeout", "180"])
        .arg(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(FOLDER, folder.path())
        .env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap()))
        .output()
        .unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("ok. 1 passed"), "in its namespaces:\n{stderr}");
}

/// How the stand-in for the primary CNI connects a pod.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Primary {
    /// As `bridge` and Flannel do.
    Bridge,
    /// As Calico and Cilium do: one address, and a gateway that is on no subnet.
    Routed,
    /// As the AWS VPC CNI does: likewise, but nothing answers ARP for the gateway.
    StaticNeighbour,
    Ipv6Only,
    Macvlan,
}

pub(crate) struct Node {
    pub(crate) folder: PathBuf,
    pub(crate) gateway: Arc<Gateway>,
}

impl Node {
    fn new(folder: PathBuf) -> Node {
        sh("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding
            echo 0 >ipv6/conf/default/accept_dad
            ip link set lo up
            ip address add 11.0.0.1/32 dev lo; ip address add 2a00:1::1/128 dev lo
            ip link add cni0 up address 02:00:00:00:00:01 type bridge
            ip address add 10.244.0.1/24 dev cni0; ip address add fd00::1/64 dev cni0 nodad");
        let node = Node { folder, gateway: Arc::default() };
        pod::lend_listeners(&node.run_folder()).unwrap();
        node.start_gateway();
        node
    }

    pub(crate) fn run_folder(&self) -> PathBuf {
        self.folder.join("run")
    }

    pub(crate) fn start_gateway(&self) {
        pod::serve(&self.run_folder(), self.gateway.clone()).unwrap();
    }

    /// Returns what the gateway knew.
    pub(crate) fn kill_gateway(&self) -> Vec<pod::Pod> {
        fs::remove_file(self.run_folder().join("cni.sock")).unwrap();
        self.gateway.pods.lock().unwrap().drain().map(|(_, (pod, _))| pod).collect()
    }

    /// A pod in a user namespace of its own, as the primary CNI leaves it. Its addresses end in `number`.
    pub(crate) fn pod(&self, name: &str, number: u8, primary: Primary, mode: Option<&str>) -> Pod<'_> {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-c", "echo; exec cat"]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let (id, link) = (process.id(), format!("v-{name}"));
        let subnet = u8::from(matches!(primary, Primary::Routed | Primary::StaticNeighbour));
        let (v4, v6) = (format!("10.244.{subnet}.{number}"), format!("fd0{subnet}::{number}"));
        let veth = format!("ip link add {link} up mtu 1450 type veth peer name eth0 mtu 1450 netns {id}");
        let bridged = format!("{veth}; ip link set {link} master cni0");
        let bridged_v6 = format!("ip address add {v6}/64 dev eth0 nodad; ip route add default via fd00::1");
        let routed = format!(
            "{veth}; ip link set {link} address 02:00:00:00:00:01; ip address add fe80::1/64 dev {link} nodad
            ip route add {v4} dev {link}; ip route add {v6} dev {link}"
        );
        let routed_inside = format!(
            "ip address add {v4}/32 dev eth0; ip route add 10.9.9.9 dev eth0; ip route add default via 10.9.9.9 mtu 1400
            ip address add {v6}/128 dev eth0 nodad; ip route add default via fe80::1 dev eth0"
        );
        let bridged_inside =
            format!("ip address add {v4}/24 dev eth0; ip route add default via 10.244.0.1; {bridged_v6}");
        let (outside, inside) = match primary {
            Primary::Bridge => (bridged, bridged_inside),
            Primary::Ipv6Only => (bridged, bridged_v6),
            Primary::Macvlan => (format!("ip link add link cni0 name eth0 netns {id} type macvlan"), bridged_inside),
            Primary::Routed => (
                format!(
                    "{routed}; ip route replace 10.9.9.9 dev cni0; cd /proc/sys/net/ipv4
                    echo 1 >conf/{link}/proxy_arp; echo 0 >neigh/{link}/proxy_delay"
                ),
                routed_inside,
            ),
            Primary::StaticNeighbour => {
                (routed, format!("{routed_inside}; ip neigh add 10.9.9.9 lladdr 02:00:00:00:00:01 dev eth0"))
            }
        };
        let annotations = mode.map_or(json!({"other": "thing"}), |mode| json!({pod::MODE_ANNOTATION: mode}));
        let config = json!({
            "cniVersion": "1.1.0", "name": "pods", "type": "tollkeep-cni", "runDir": self.run_folder(),
            "runtimeConfig": {"io.kubernetes.cri.pod-annotations": annotations},
            "prevResult": {"cniVersion": "1.1.0", "ips": [{"address": format!("{v4}/24")}], "unknown": [1]},
        });
        let addresses = [v4.parse().unwrap(), v6.parse().unwrap()];
        let pod = Pod { node: self, name: name.into(), link, addresses, config, process };
        sh(&outside);
        pod.sh(&format!("ip link set lo up; ip link set eth0 up; {inside}"));
        pod
    }

    /// A pod that has been added in node mode.
    pub(crate) fn fenced(&self, name: &str, number: u8, primary: Primary) -> Pod<'_> {
        let pod = self.pod(name, number, primary, Some("node"));
        assert_eq!(pod.call("ADD"), Ok(pod.config["prevResult"].clone()));
        // The kernel starts a link's queue and routes a new IPv6 address a moment later. A datagram would not be sent again.
        let is_up = |link: &str| format!("until ip link show dev {link} | grep -q 'state UP'; do sleep 0.01; done");
        let is_local =
            |ip: &str| format!("until ip -6 route show table local | grep -q '^local {ip}'; do sleep 0.01; done");
        let own = is_local(&pod.addresses[1].to_string());
        sh(&is_up(&pod.link));
        pod.sh(&own);
        pod.sh_in_fence(&[is_up("pod"), is_up("node"), is_local("fd74:"), own].join("\n"));
        pod
    }

    pub(crate) fn fences(&self) -> usize {
        let pins = fs::read_dir(self.run_folder().join("netns")).map_or(0, Iterator::count);
        assert_eq!(pod::PodFence::all(&self.run_folder()).unwrap().len(), pins);
        pins
    }
}

pub(crate) struct Pod<'a> {
    node: &'a Node,
    pub(crate) name: String,
    /// On the node.
    pub(crate) link: String,
    pub(crate) addresses: [IpAddr; 2],
    pub(crate) config: Value,
    process: Child,
}

impl Pod<'_> {
    pub(crate) fn netns(&self) -> String {
        format!("/proc/{}/ns/net", self.process.id())
    }

    pub(crate) fn call(&self, command: &str) -> Answer {
        self.call_with(command, &[])
    }

    pub(crate) fn call_with(&self, command: &str, changes: &[(&str, &str)]) -> Answer {
        let (name, netns) = (&self.name, self.netns());
        let arguments = format!("IgnoreUnknown=1;K8S_POD_UID=uid-{name};K8S_POD_NAMESPACE=team;K8S_POD_NAME={name}");
        let usual =
            [("CNI_CONTAINERID", &**name), ("CNI_NETNS", &netns), ("CNI_IFNAME", "eth0"), ("CNI_ARGS", &arguments)];
        call(command, &[&usual, changes].concat(), &self.config.to_string())
    }

    /// Runs a script as the pod's root, who has every capability there.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let target = self.process.id().to_string();
        run(Command::new("nsenter").args(["-t", &target, "--user", "--preserve-credentials", "--net", "sh"]), script)
    }

    #[track_caller]
    pub(crate) fn sh_in_fence(&self, script: &str) -> String {
        let fence = self.node.run_folder().join("netns").join(&self.name);
        run(Command::new("nsenter").arg(format!("--net={}", fence.display())).arg("sh"), script)
    }

    pub(crate) fn within<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        Namespace::open(Path::new(&self.netns())).unwrap().within(work)
    }

    pub(crate) fn connect(&self, to: SocketAddr) -> io::Result<TcpStream> {
        self.within(|| TcpStream::connect_timeout(&to, PATIENCE))
    }

    pub(crate) fn udp(&self, to: SocketAddr) -> UdpSocket {
        self.within(|| Ok(udp(to))).unwrap()
    }

    /// The gateway's listener and DNS socket for this pod, in the family of `like`.
    pub(crate) fn listeners(&self, like: IpAddr) -> (TcpListener, UdpSocket) {
        let (pods, family) = (self.node.gateway.pods.lock().unwrap(), usize::from(like.is_ipv6()));
        let sockets = &pods[&self.name].1;
        (sockets.captured[family].try_clone().unwrap(), sockets.dns[family].try_clone().unwrap())
    }

    /// Ends the pod's namespace.
    pub(crate) fn stop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// What the plugin printed, or its error's code and text.
pub(crate) type Answer = Result<Value, (u64, String)>;

pub(crate) fn call(command: &str, variables: &[(&str, &str)], input: &str) -> Answer {
    let mut plugin = Command::new(PLUGIN);
    plugin.env_clear().env("CNI_COMMAND", command).envs(variables.iter().copied());
    let mut plugin = plugin.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    plugin.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = plugin.wait_with_output().unwrap();
    let printed = if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() };
    if output.status.success() {
        return Ok(printed);
    }
    assert!(printed["cniVersion"].is_string(), "{printed}");
    Err((printed["code"].as_u64().unwrap(), printed["msg"].as_str().unwrap().into()))
}

#[track_caller]
pub(crate) fn assert_fails(answer: Answer, code: u64, text: &str) {
    assert!(answer.as_ref().is_err_and(|error| error.0 == code && error.1.contains(text)), "{answer:?}");
}

#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    run(&mut Command::new("sh"), script)
}

#[track_caller]
fn run(shell: &mut Command, script: &str) -> String {
    let output = shell.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}

/// A socket that is connected to `to`.
pub(crate) fn udp(to: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(to).unwrap();
    socket
}

pub(crate) fn accept(listener: &TcpListener) -> TcpStream {
    SockRef::from(listener).set_read_timeout(Some(PATIENCE)).unwrap();
    listener.accept().unwrap().0
}

/// Shows that the two ends carry many full packets each way.
pub(crate) fn assert_joined(a: &TcpStream, b: &TcpStream) {
    for (mut from, mut to) in [(a, b), (b, a)] {
        let (sent, mut got) = (vec![7; 300_000], vec![0; 300_000]);
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&sent).unwrap());
            to.read_exact(&mut got).unwrap();
        });
        assert!(got == sent);
    }
}

/// Shows that `server` gets what `client` sends, and can answer. The datagram has to be fragmented.
pub(crate) fn assert_echoes(client: &UdpSocket, server: &UdpSocket) {
    let (sent, mut got) = ([7; 4000], [0; 5000]);
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    client.send(&sent).unwrap();
    let (length, from) = server.recv_from(&mut got).unwrap();
    server.send_to(&got[..length], from).unwrap();
    assert_eq!(client.recv(&mut got).unwrap(), sent.len());
}
