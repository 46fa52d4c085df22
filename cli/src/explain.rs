//! `tollkeep explain`: what a grant decides about one request, by the gateway's own code. Nothing is sent.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HOST},
};
use serde_json::json;
use tollkeep_gateway::config::{self, Config};
use tollkeep_matchers::{
    Account, Action, Arrival, Body, Denial, Endpoint, Facts, Flaw, Grant, Handling, HostPattern, Outcome, Permit,
    Question as Fact, Request, Scheme, Tunnel, Verdict, inert, suggest_tunnel,
};

/// The most that `limits.body_bytes` can be.
const MAX_BODY_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The grant to ask
    #[arg(long, value_name = "FILE")]
    grant: PathBuf,
    /// The request's method, or CONNECT for a tunnel
    method: String,
    /// Its URL, or tcp://HOST:PORT or tls://HOST[:PORT] for a tunnel. Without a scheme, it is https
    url: String,
    /// One of its headers; repeat for more
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Its body, as text, from a file, or from standard input with @-. JSON needs no Content-Type
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true)]
    body: Option<String>,
    /// A WebSocket message to decide on, after the handshake that the rest describes
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true, conflicts_with = "body")]
    message: Option<String>,
    /// The repository that a GitHub node is in, which the gateway would look up; repeat for more
    #[arg(long = "node", value_name = "ID:OWNER/NAME", allow_hyphen_values = true)]
    nodes: Vec<String>,
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    match load_grant(&args.grant).and_then(|grant| Ok(Question::read(args)?.ask(&grant))) {
        Ok(answer) => {
            // The status stands even if nobody reads the output.
            let _ = writeln!(io::stdout(), "{}", if args.json { answer.json() } else { answer.text() });
            ExitCode::from(match answer.verdict {
                Ruling::Allowed(_) => 0,
                Ruling::Denied(_) => 1,
                Ruling::Undecided(_) => 3,
            })
        }
        Err(message) => {
            eprintln!("{message}");
            ExitCode::from(2)
        }
    }
}

pub(crate) fn load_grant(path: &Path) -> Result<(Grant, Config), String> {
    let checked = config::check(path).map_err(|error| error.to_string())?;
    let grant =
        checked.grant.ok_or_else(|| format!("error: --grant needs a grant, and this file is a {}", checked.kind))?;
    Ok((grant, checked.config))
}

pub(crate) struct Question<'a> {
    method: Method,
    /// `None` asks about a bare connection.
    scheme: Option<Scheme>,
    /// The connection is to carry any bytes, and not only TLS.
    is_tcp: bool,
    default_port: Option<u16>,
    authority: String,
    target: &'a str,
    headers: HeaderMap,
    body: Vec<u8>,
    message: Option<Vec<u8>>,
    /// GitHub's nodes, each with its repository.
    nodes: Vec<(&'a str, &'a str)>,
}

pub(crate) struct Answer {
    pub(crate) verdict: Ruling,
    actions: Vec<Action>,
    tunnel: Option<Tunnel>,
    /// The `--allow` that would permit it.
    suggestion: Option<String>,
}

pub(crate) enum Ruling {
    Allowed(Box<Permit>),
    Denied(Denial),
    /// What only the upstream could say.
    Undecided(Vec<String>),
}

impl From<Result<Permit, Denial>> for Answer {
    fn from(decision: Result<Permit, Denial>) -> Self {
        let verdict = decision.map(Box::new).map_or_else(Ruling::Denied, Ruling::Allowed);
        Self { verdict, actions: Vec::new(), tunnel: None, suggestion: None }
    }
}

impl<'a> Question<'a> {
    fn read(args: &'a Args) -> Result<Self, String> {
        let body = args.body.as_deref().map(read_body).transpose()?.unwrap_or_default();
        let message = args.message.as_deref().map(read_body).transpose()?;
        let nodes = args.nodes.iter().map(|node| node.split_once(':')).collect::<Option<_>>();
        let nodes = nodes.ok_or("error: --node takes an id and its repository, as in R_abc:acme/app")?;
        Ok(Self { message, nodes, ..Self::new(&args.method, &args.url, &args.headers, body)? })
    }

    /// `lines` are its headers.
    pub(crate) fn new(method: &str, url: &'a str, lines: &[String], body: Vec<u8>) -> Result<Self, String> {
        let method: Method = method.parse().map_err(|_| "error: the method comes first, as one word such as GET")?;
        let url = url.trim();
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])).unwrap_or(("", url));
        let is_tcp = scheme.eq_ignore_ascii_case("tcp");
        let tls_port = scheme.eq_ignore_ascii_case("tls").then(|| Scheme::Https.default_port());
        let scheme = match &*scheme.to_ascii_lowercase() {
            "tcp" | "tls" => None,
            "" if method == Method::CONNECT => None,
            "" | "https" => Some(Scheme::Https),
            "http" => Some(Scheme::Http),
            _ => return Err("error: the URL must start with https://, http://, tcp:// or tls://".into()),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.is_empty() {
            return Err("error: the URL has no host; write it like https://api.example.com/path".into());
        }
        let mut headers = HeaderMap::new();
        for (index, line) in lines.iter().enumerate() {
            // A header often holds a credential, so the message gives only its place.
            let bad = || format!("error: header {} is not of the form 'NAME: VALUE', on one line", index + 1);
            let (name, value) = header(line).ok_or_else(bad)?;
            headers.try_append(name, value).map_err(|_| "error: there are too many headers")?;
        }
        if !body.is_empty() && headers.contains_key(CONTENT_ENCODING) {
            return Err("error: give the body decoded, and leave Content-Encoding out".into());
        }
        if matches!(body.trim_ascii_start(), [b'{' | b'[', ..]) && !headers.contains_key(CONTENT_TYPE) {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let default_port = scheme.map(Scheme::default_port).or(tls_port);
        let authority = on_the_wire(authority);
        Ok(Self {
            method,
            scheme,
            is_tcp,
            default_port,
            authority,
            target,
            headers,
            body,
            message: None,
            nodes: Vec::new(),
        })
    }

    pub(crate) fn ask(self, (grant, config): &(Grant, Config)) -> Answer {
        let to = match Endpoint::parse(&self.authority, self.default_port) {
            Ok(to) => to,
            Err(denial) => return Err(denial).into(),
        };
        let tunnel = if let Handling::Tunnel(kind) = grant.handling(&to) { Some(kind) } else { None };
        match (self.scheme, tunnel) {
            (Some(scheme), None) | (Some(scheme @ Scheme::Http), Some(Tunnel::Tls)) => {
                let answer = self
                    .decide(grant, scheme, &to, config.facts_about(&to.host))
                    .unwrap_or_else(|denial| Err(denial).into());
                Answer { suggestion: answer.suggestion.filter(|_| tunnel.is_none()), ..answer }
            }
            (None, Some(Tunnel::Tls)) if self.is_tcp => {
                let action = format!("a tunnel to {to} for anything but TLS");
                let refusal = Denial::NoRule { action, nearest: None, redirected_by: None };
                grant.decide_tunnel(&to, Duration::ZERO).and(Err::<Permit, _>(refusal)).into()
            }
            _ => {
                let suggestion = (grant.handling(&to) == Handling::Ungranted).then(|| suggest_tunnel(&to));
                Answer { tunnel, suggestion, ..grant.decide_tunnel(&to, Duration::ZERO).into() }
            }
        }
    }

    fn decide(self, grant: &Grant, scheme: Scheme, to: &Endpoint, mut facts: Facts) -> Result<Answer, Denial> {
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
        for (id, repository) in self.nodes {
            facts.insert(Fact::RepositoryOfNode(id.into()), Some(repository.into()));
        }
        let mut decision = grant.decide(&request, Body::Whole(&self.body), &facts, Duration::ZERO);
        if let (Some(message), Verdict::Allowed(_)) = (&self.message, &decision.verdict) {
            if !request.is_websocket() {
                let remedy = "Give the Connection, Upgrade, Sec-WebSocket-Version and Sec-WebSocket-Key headers.";
                return Err(flaw("a message needs a WebSocket handshake before it", remedy));
            }
            decision = grant.decide_message(&request, Body::Whole(message), &facts, Duration::ZERO);
        }
        let spell = |Fact::RepositoryOfNode(id)| format!("which repository owns the node {id}");
        let verdict = match decision.verdict {
            Verdict::Allowed(permit) => Ruling::Allowed(permit.into()),
            Verdict::Denied(denial) => Ruling::Denied(denial),
            Verdict::NeedsFacts(questions, _) => Ruling::Undecided(questions.into_iter().map(spell).collect()),
            Verdict::NeedsBody(_) => Ruling::Undecided(vec!["the rest of the body".into()]),
        };
        Ok(Answer { verdict, actions: decision.actions, tunnel: None, suggestion: decision.suggestion })
    }
}

fn read_body(argument: &str) -> Result<Vec<u8>, String> {
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let source: io::Result<Box<dyn Read>> =
        if path == "-" { Ok(Box::new(io::stdin())) } else { std::fs::File::open(path).map(|file| Box::new(file) as _) };
    let (mut body, name) = (Vec::new(), inert(path.as_bytes(), 4096));
    match source.and_then(|source| source.take(MAX_BODY_BYTES).read_to_end(&mut body)) {
        Ok(length) if (length as u64) < MAX_BODY_BYTES => Ok(body),
        Ok(_) => Err(format!("error: {name} has 1 GiB or more, which no gateway reads")),
        Err(error) => Err(format!("error: cannot read {name}: {error}")),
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

/// The matching rules that also ask for what only a gateway knows: the past, or a person's approval.
fn conditional(permit: &Permit) -> impl Iterator<Item = &Account> {
    permit.tally().charges().iter().map(|charge| &*charge.account).filter(|account| !account.provisos.is_empty())
}

impl Answer {
    pub(crate) fn text(&self) -> String {
        let verdict = match &self.verdict {
            Ruling::Allowed(permit) => {
                let tunnel =
                    self.tunnel_name().map(|kind| format!("\nIt goes through a {kind} tunnel, and is not inspected."));
                let secrets = permit.secrets().map(|name| match permit.unnamed_issuer() {
                    Some(what) => {
                        format!("\nIt may not use the secret {name}: it is {what} that returns new credentials.")
                    }
                    None => format!("\nIt may use the secret {name}."),
                });
                let secrets = secrets.chain(permit.capture().map(|capture| format!("\nThe {capture}.")));
                let conditions = conditional(permit).map(|it| format!("\nUnder {}: {}.", it.name, it.provisos));
                let endings = permit.tally().charges().iter().filter(|charge| charge.account.is_ending).map(|charge| {
                    format!("\nIt is a use of {}, which ends the rules that hold until then.", charge.account.name)
                });
                let secrets = secrets.chain(conditions).chain(endings);
                let proviso = match permit.tally().holds().next() {
                    Some(_) => ", once a person approves",
                    None => conditional(permit).next().map_or("", |_| ", on conditions"),
                };
                format!(
                    "allowed by the rule {}{proviso}{}",
                    permit.rule(),
                    tunnel.into_iter().chain(secrets).collect::<String>()
                )
            }
            Ruling::Undecided(questions) => {
                format!("undecided: the gateway would first ask {}", questions.join(", and "))
            }
            Ruling::Denied(denial) => {
                let flag = self.flag().map(|flag| format!("\nTo permit it: --allow '{flag}'")).unwrap_or_default();
                format!("denied: {}\n{denial}\n{}{flag}", denial.code(), denial.hint())
            }
        };
        let line = |action: &Action| match (action.outcome(), action.rule()) {
            (Outcome::Allowed, Some(rule)) => format!("\n  {action}: allowed by {rule}"),
            (Outcome::Denied, Some(rule)) => format!("\n  {action}: denied by {rule}"),
            (Outcome::Undecided, Some(rule)) => format!("\n  {action}: undecided under {rule}"),
            (_, None) => format!("\n  {action}: no rule"),
        };
        let heading = (!self.actions.is_empty()).then(|| "\nIts actions:".into());
        [verdict].into_iter().chain(heading).chain(self.actions.iter().map(line)).collect()
    }

    fn json(&self) -> String {
        let mut value = match &self.verdict {
            Ruling::Undecided(questions) => json!({"allowed": null, "questions": questions, "actions": self.actions}),
            Ruling::Allowed(permit) => json!({
                "actions": self.actions,
                "allowed": true,
                "rule": permit.rule().as_str(),
                "destination": permit.endpoint().to_string(),
                "tunnel": self.tunnel_name(),
                "secrets": permit.secrets().filter(|_| permit.unnamed_issuer().is_none()).collect::<Vec<_>>(),
            }),
            Ruling::Denied(denial) => json!({
                "actions": self.actions,
                "allowed": false,
                "rule": if let Denial::DeniedByRule { rule, .. } = denial { Some(rule.as_str()) } else { None },
                "code": denial.code(),
                "status": denial.status().as_u16(),
                "detail": denial.to_string(),
                "hint": denial.hint(),
                "suggestion": self.flag(),
            }),
        };
        if let (Ruling::Allowed(permit), Some(keys)) = (&self.verdict, value.as_object_mut()) {
            let all: BTreeMap<_, _> = conditional(permit).map(|it| (it.name.as_str(), &it.provisos)).collect();
            keys.extend((!all.is_empty()).then(|| ("conditions".into(), json!(all))));
        }
        format!("{value:#}")
    }

    fn tunnel_name(&self) -> Option<&'static str> {
        self.tunnel.map(|kind| if kind == Tunnel::Tls { "tls" } else { "tcp" })
    }

    fn flag(&self) -> Option<&str> {
        self.suggestion.as_deref().filter(|_| matches!(self.verdict, Ruling::Denied(Denial::NoRule { .. })))
    }
}
