//! A fixed sandbox's `attach`.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tollkeep_matchers::document::{
    Node, Problem,
    schema::{fields, text},
};

use super::loader::{File, Loader};
use crate::attach::{Attach, overlap};

const KINDS: [&str; 3] = ["proxy", "transparent", "netns"];

pub(super) fn schema() -> Value {
    let password = json!({"type": "string", "pattern": "^[A-Za-z0-9._~-]{16,255}$"});
    let proxy = [
        ("proxy", "ADDRESS:PORT for CONNECT, plain HTTP and SOCKS5.", text()),
        ("password", "Tells this sandbox from others on the same address.", password),
    ];
    json!({"oneOf": [
        fields(&["proxy"], proxy),
        fields(&["transparent"], [("transparent", "ADDRESS:PORT for redirected TCP, and DNS.", text())]),
        fields(&["netns"], [("netns", "The path of a network namespace that has no network.", text())]),
    ]})
}

impl Loader {
    pub(super) fn attach(&mut self, node: &Node, file: &File) -> Result<Attach, Problem> {
        let fields = node.fields("`attach`", &["proxy", "password", "transparent", "netns"])?;
        let mut given = KINDS.into_iter().filter_map(|kind| Some((kind, fields.get(kind)?)));
        let (Some((kind, place)), None) = (given.next(), given.next()) else {
            return Err(node.problem("a sandbox has one way in").help(format!("give one of {}", KINDS.join(", "))));
        };
        if let Some(password) = fields.get("password").filter(|_| kind != "proxy") {
            return Err(password.problem("only a proxy has a password").help("leave it out"));
        }
        let attach = match kind {
            "proxy" => {
                let password = fields.get("password").map(password).transpose()?;
                Attach::Proxy { address: listen_address(place)?, password }
            }
            "transparent" => Attach::Transparent(listen_address(place)?),
            _ => Attach::Netns(file.path(place)?),
        };
        if let Some(other) = self.config.sandboxes.iter().find(|other| collide(&other.attach, &attach)) {
            let problem = place.problem(format!("the sandbox {} already listens there", other.name));
            return Err(
                problem.help("this is a sandbox's identity, so give each its own, or each proxy its own `password`")
            );
        }
        if let Attach::Proxy { address, password: None } = attach
            && !address.ip().to_canonical().is_loopback()
        {
            let problem = place.problem(format!("the proxy on {address} is not on loopback"));
            self.report.warn(problem.help("whoever can reach it gets this sandbox's grant and the use of its secrets"));
        }
        Ok(attach)
    }
}

fn password(node: &Node) -> Result<String, Problem> {
    let text = node.text()?;
    if Attach::is_password(text) {
        return Ok(text.into());
    }
    let problem = node.problem("a proxy password is 16 to 255 letters, digits, `.`, `_`, `~` or `-`");
    Err(problem.help("make one with `openssl rand -hex 16`"))
}

pub(super) fn listen_address(node: &Node) -> Result<SocketAddr, Problem> {
    let text = node.text()?.trim();
    let on_localhost = || Some((Ipv4Addr::LOCALHOST, text.strip_prefix("localhost:")?.parse::<u16>().ok()?).into());
    text.parse().ok().or_else(on_localhost).ok_or_else(|| {
        node.problem("this is not an address and a port").help("write it like \"127.0.0.1:3128\" or \"[::1]:3128\"")
    })
}

fn collide(a: &Attach, b: &Attach) -> bool {
    use Attach::{Proxy, Transparent};
    match (a, b) {
        (Proxy { address: at, password: Some(_) }, Proxy { address, password: Some(_) }) if at == address => a == b,
        (Proxy { address: a, .. } | Transparent(a), Proxy { address: b, .. } | Transparent(b)) => overlap(*a, *b),
        _ => a == b,
    }
}
