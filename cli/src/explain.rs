//! `tollkeep explain`: what a grant decides about one request, by the gateway's own code. Nothing is sent.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header::HOST};
use serde_json::json;
use tollkeep_gateway::config;
use tollkeep_matchers::{
    Arrival, Denial, Endpoint, Flaw, Grant, Handling, HostPattern, Permit, Request, Scheme, Tunnel, inert,
    suggest_request, suggest_tunnel,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The grant to ask
    #[arg(long, value_name = "FILE")]
    grant: PathBuf,
    /// The request's method, or CONNECT for a tunnel
    method: String,
    /// Its URL, or tcp://HOST:PORT for a tunnel. Without a scheme, it is https
    url: String,
    /// One of its headers; repeat for more
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Its body, as text or from a file. No rule reads a body
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true)]
    body: Option<String>,
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    match load(args).and_then(|grant| Ok(Question::read(args)?.ask(&grant))) {
        Ok(answer) => {
            // The status stands even if nobody reads the output.
            let _ = writeln!(io::stdout(), "{}", if args.json { answer.json() } else { answer.text() });
            u8::from(answer.decision.is_err()).into()
        }
        Err(message) => {
            eprintln!("{message}");
            ExitCode::from(2)
        }
    }
}

fn load(args: &Args) -> Result<Grant, String> {
    if let Some(path) = args.body.as_ref().and_then(|body| body.strip_prefix('@')).filter(|path| *path != "-") {
        std::fs::File::open(path)
            .map_err(|error| format!("error: cannot read {}: {error}", inert(path.as_bytes(), 4096)))?;
    }
    let checked = config::check(&args.grant).map_err(|error| error.to_string())?;
    checked.grant.ok_or_else(|| "error: --grant needs a grant, and this file is a configuration".into())
}

struct Question<'a> {
    method: Method,
    /// `None` asks about a bare connection.
    scheme: Option<Scheme>,
    authority: String,
    target: &'a str,
    headers: HeaderMap,
}

struct Answer {
    decision: Result<Permit, Denial>,
    tunnel: Option<Tunnel>,
    /// The `--allow` that would permit it.
    suggestion: Option<String>,
}

impl<'a> Question<'a> {
    fn read(args: &'a Args) -> Result<Self, String> {
        let method: Method =
            args.method.parse().map_err(|_| "error: the method comes first, as one word such as GET")?;
        let url = args.url.trim();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])).unwrap_or(("", url));
        let scheme = match &*scheme.to_ascii_lowercase() {
            "tcp" | "tls" => None,
            "" if method == Method::CONNECT => None,
            "" | "https" => Some(Scheme::Https),
            "http" => Some(Scheme::Http),
            _ => return Err("error: the URL must start with https://, http:// or tcp://".into()),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.is_empty() {
            return Err("error: the URL has no host; write it like https://api.example.com/path".into());
        }
        let mut headers = HeaderMap::new();
        for (index, line) in args.headers.iter().enumerate() {
            // A header often holds a credential, so the message gives only its place.
            let bad = || format!("error: header {} is not of the form 'NAME: VALUE', on one line", index + 1);
            let (name, value) = header(line).ok_or_else(bad)?;
            headers.try_append(name, value).map_err(|_| "error: there are too many headers")?;
        }
        Ok(Self { method, scheme, authority: on_the_wire(authority), target, headers })
    }

    fn ask(self, grant: &Grant) -> Answer {
        let to = match Endpoint::parse(&self.authority, self.scheme.map(Scheme::default_port)) {
            Ok(to) => to,
            Err(denial) => return Answer { decision: Err(denial), tunnel: None, suggestion: None },
        };
        let tunnel = if let Handling::Tunnel(kind) = grant.handling(&to) { Some(kind) } else { None };
        match (self.scheme, tunnel) {
            (Some(scheme), None) | (Some(scheme @ Scheme::Http), Some(Tunnel::Tls)) => {
                let suggestion = suggest_request(&self.method, scheme, &to, self.path());
                Answer {
                    decision: self.decide(grant, scheme, &to),
                    tunnel: None,
                    suggestion: Some(suggestion).filter(|_| tunnel.is_none()),
                }
            }
            _ => {
                let suggestion = (grant.handling(&to) == Handling::Ungranted).then(|| suggest_tunnel(&to));
                Answer { decision: grant.decide_tunnel(&to, Duration::ZERO), tunnel, suggestion }
            }
        }
    }

    fn path(&self) -> &str {
        self.target.split('?').next().filter(|path| !path.is_empty()).unwrap_or("/")
    }

    fn decide(self, grant: &Grant, scheme: Scheme, to: &Endpoint) -> Result<Permit, Denial> {
        let flaw = |cause, remedy| Denial::Ambiguous(Flaw { cause, remedy });
        let illegal = || flaw("the target is too long, or has a character that HTTP forbids", "Percent-encode it.");
        if self.target.contains('#') {
            return Err(flaw(
                "the target has a fragment",
                "Leave it out, as clients do, or send a literal `#` as %23.",
            ));
        }
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = self.method;
        head.uri =
            format!("/{}", self.target.strip_prefix('/').unwrap_or(self.target)).parse().map_err(|_| illegal())?;
        head.headers = self.headers;
        let host = HeaderValue::try_from(self.authority).map_err(|_| illegal())?;
        head.headers
            .try_entry(HOST)
            .map_err(|_| Denial::HeadersTooLarge)?
            .or_try_insert(host)
            .map_err(|_| Denial::HeadersTooLarge)?;
        let request = Request::canonicalise(&mut head, Arrival { scheme, host: Some(&to.host), port: Some(to.port) })?;
        grant.decide(&request, Duration::ZERO)
    }
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.parse().ok()?, value.trim_matches([' ', '\t']).parse().ok()?))
}

/// Clients send an international name in its ASCII form.
fn on_the_wire(authority: &str) -> String {
    let (host, port) = authority.split_at(authority.rfind(':').unwrap_or(authority.len()));
    let ascii = Some(host).filter(|host| !host.is_ascii()).and_then(|host| host.parse::<HostPattern>().ok());
    ascii.map_or_else(|| authority.into(), |host| format!("{host}{port}"))
}

impl Answer {
    fn text(&self) -> String {
        match &self.decision {
            Ok(permit) => {
                let tunnel =
                    self.tunnel_name().map(|kind| format!("\nIt goes through a {kind} tunnel, and is not inspected."));
                let secrets = permit.secrets().map(|name| format!("\nIt may use the secret {name}."));
                format!(
                    "allowed by the rule {}{}",
                    permit.rule(),
                    tunnel.into_iter().chain(secrets).collect::<String>()
                )
            }
            Err(denial) => {
                let flag = self.flag().map(|flag| format!("\nTo permit it: --allow '{flag}'")).unwrap_or_default();
                format!("denied: {}\n{denial}\n{}{flag}", denial.code(), denial.hint())
            }
        }
    }

    fn json(&self) -> String {
        let value = match &self.decision {
            Ok(permit) => json!({
                "allowed": true,
                "rule": permit.rule().as_str(),
                "destination": permit.endpoint().to_string(),
                "tunnel": self.tunnel_name(),
                "secrets": permit.secrets().collect::<Vec<_>>(),
            }),
            Err(denial) => json!({
                "allowed": false,
                "rule": if let Denial::DeniedByRule { rule, .. } = denial { Some(rule.as_str()) } else { None },
                "code": denial.code(),
                "status": denial.status().as_u16(),
                "detail": denial.to_string(),
                "hint": denial.hint(),
                "suggestion": self.flag(),
            }),
        };
        format!("{value:#}")
    }

    fn tunnel_name(&self) -> Option<&'static str> {
        self.tunnel.map(|kind| if kind == Tunnel::Tls { "tls" } else { "tcp" })
    }

    fn flag(&self) -> Option<&str> {
        self.suggestion.as_deref().filter(|_| matches!(self.decision, Err(Denial::NoRule { .. })))
    }
}
