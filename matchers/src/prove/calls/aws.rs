//! AWS: one action of one service, and in S3 its bucket and keys.

use std::sync::LazyLock;

use super::{ABSENT, MALFORMED};
use crate::{
    Facts, Host,
    effect::Effect,
    grant::Rule,
    protocol::{
        self, Protocol,
        aws::{
            Action, DEFAULT_REGION, Selector,
            action::{CLOUDSEARCH, QUERY_ONLY, covering},
            endpoint::Site,
            issuers,
            key::Pattern,
            operations::{self, BYPASS_RETENTION, DELETE_VERSION, GET_OBJECT, Subject},
            s3::COPY_SOURCE,
        },
    },
    prove::{
        draft::{Draft, encode_path, text_of},
        field::{Choice, Field, Flag, Name},
        language::{Spelling, Symbols, Term, Terms},
        logic::{Formula, Logic, NO, YES},
        rule::BodyKind,
        ruling::{Allowing, Mode, Ruling},
        solve::Model,
    },
    request::sigv4::S3,
    sequence::Step,
    value::Test,
};

/// A reading is one key, or stands for all that start with it.
const WHOLE: u8 = b'x';
const PREFIX: u8 = b'p';
pub(in crate::prove) const KEY_TAGS: [u8; 2] = [WHOLE, PREFIX];

/// The options of [`Choice::Keys`].
const NO_KEYS: usize = 0;
const LOOKUP: usize = 1;
const SOME_KEYS: usize = 2;

/// Outside S3: an action with a name in [`Name::AwsAction`], and a request that has none.
const NAMED: usize = 1;
const UNNAMED: usize = 2;
/// The options from here on are those of [`OPERATIONS`].
const FIRST_OPERATION: usize = 3;

/// An action that is told apart by more than its name.
struct Operation {
    service: &'static str,
    action: Action,
    /// Of an example, which has these parameters and this header.
    method: &'static str,
    parameters: &'static str,
    header: Option<(&'static str, &'static str)>,
    subject: Subject,
    /// Whether it comes beside another operation, whose method and subject it then has.
    is_implied: bool,
}

/// The actions that headers or a version bring with them, each with an example.
const IMPLIED: [(&str, Subject, &str, &str); 8] = [
    ("PutObjectAcl", Subject::Object, "x-amz-acl", "public-read"),
    ("PutBucketAcl", Subject::Bucket, "x-amz-acl", "public-read"),
    ("PutObjectTagging", Subject::Object, "x-amz-tagging", "x"),
    ("PutObjectLegalHold", Subject::Object, "x-amz-object-lock-legal-hold", "ON"),
    ("PutObjectRetention", Subject::Object, "x-amz-object-lock-mode", "GOVERNANCE"),
    (BYPASS_RETENTION, Subject::Object, "x-amz-bypass-governance-retention", "true"),
    ("PutObjectLockConfiguration", Subject::Bucket, "x-amz-bucket-object-lock-enabled", "true"),
    ("PutBucketOwnershipControls", Subject::Bucket, "x-amz-object-ownership", "ObjectWriter"),
];

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(|| {
    let own = |(subject, method, parameters, action)| Operation {
        service: S3,
        action,
        method,
        parameters,
        header: None,
        subject,
        is_implied: false,
    };
    let mut all: Vec<_> = operations::each().map(own).collect();
    // The plainest examples are about objects.
    all.sort_by_key(|operation| operation.subject != Subject::Object);
    let copies = operations::each().filter_map(|(subject, method, parameters, action)| {
        Some(Operation {
            header: Some((COPY_SOURCE, "")),
            ..own((subject, method, parameters, operations::as_copy(&action)?))
        })
    });
    all.extend(copies);
    all.push(own((Subject::Object, "DELETE", "versionId", Action::named(DELETE_VERSION))));
    all.extend(IMPLIED.map(|(name, subject, header, value)| Operation {
        header: Some((header, value)),
        is_implied: true,
        ..own((subject, "PUT", "", Action::named(name)))
    }));
    all.extend([("Converse", "converse"), ("ConverseStream", "converse-stream")].map(|(name, path)| Operation {
        service: "bedrock",
        ..own((Subject::Account, "POST", path, Action { name: name.into(), covered_by: covering("bedrock", name) }))
    }));
    all
});

impl Logic {
    fn operation(&self, wanted: impl Fn(&Operation) -> bool) -> Formula {
        self.work().spend(OPERATIONS.len());
        self.call(
            Protocol::Aws,
            (FIRST_OPERATION..).zip(&*OPERATIONS).filter(|(_, it)| wanted(it)).map(|(option, _)| option),
        )
    }

    fn service<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Formula {
        self.named(Name::AwsService, names)
    }

    pub(super) fn picks_aws(&self, selector: &Selector) -> Formula {
        let (t, effect) = (&self.terms, selector.effect);
        let by_name = self.names(Name::AwsAction, &selector.action, effect);
        // The body of DeleteObjects is not read, so a deny rule takes it for more than its name says.
        let is_wider = selector.has_action(Some(&Action::named("DeleteObjects"))) && effect == Effect::Deny;
        let by_name = self.any([by_name, if is_wider { self.named(Name::AwsAction, ["DeleteObjects"]) } else { NO }]);
        let action = self.any([
            self.operation(|it| selector.has_action(Some(&it.action))),
            self.all([self.call(Protocol::Aws, [NAMED]), by_name]),
            self.all([self.call(Protocol::Aws, [UNNAMED]), selector.has_action(None).into()]),
        ]);
        let has_bucket = self.is(Field::Name(Name::Bucket), t.not(Term::EMPTY));
        let bucket = self.all([has_bucket, self.names(Name::Bucket, &selector.bucket, effect)]);
        self.all([
            self.names(Name::AwsService, &selector.service, effect),
            self.names(Name::AwsRegion, &selector.region, effect),
            action,
            if selector.bucket.is_any() { YES } else { bucket },
            if selector.keys.is_empty() { YES } else { self.keys(&selector.keys, effect) },
        ])
    }

    fn keys(&self, patterns: &[Pattern], effect: Effect) -> Formula {
        let (t, is) = (&self.terms, |option| self.chosen(Choice::Keys, [option]));
        if effect == Effect::Deny {
            return self.all([is(SOME_KEYS), self.is(Field::Key, t.or(patterns.iter().map(|it| t.touched_keys(it))))]);
        }
        // The readings of one key agree on its first plain segments, so patterns that differ there cannot share them out.
        let depth = patterns.iter().map(|pattern| plain_start(pattern).count()).min().unwrap_or_default();
        let mut sorted: Vec<_> =
            patterns.iter().map(|it| (plain_start(it).take(depth).collect::<Vec<_>>(), it)).collect();
        sorted.sort_by(|a, b| a.0.cmp(&b.0));
        let groups = sorted.chunk_by(|a, b| a.0 == b.0);
        let held = groups.map(|group| !self.is(Field::Key, t.not(t.or(group.iter().map(|(_, it)| t.held_keys(it))))));
        self.any([self.all([is(SOME_KEYS), self.any(held)]), is(LOOKUP)])
    }

    /// The reading of a copy's source, which may be in any bucket.
    fn is_copy_source(&self) -> Formula {
        self.all([self.operation(|it| it.action.name == GET_OBJECT), self.method(["PUT"])])
    }

    fn is_source_in_other_bucket(&self) -> Formula {
        self.all([self.is_copy_source(), self.flag(Flag::OtherBucket)])
    }

    /// Where a rule picks the call, the opposite of `Rule::falls_short_of`.
    pub(in crate::prove) fn reaches_source(&self, rule: &Rule) -> Formula {
        if rule.protocol() != Some(Protocol::Aws) {
            return YES;
        }
        let siting = rule.siting();
        let own =
            rule.selectors.iter().filter_map(|it| if let protocol::Selector::Aws(own) = it { Some(own) } else { None });
        if own.clone().all(|it| it.reaches_source(true, siting)) {
            return YES;
        }
        self.any(own.map(|it| {
            let unreached = match (it.reaches_source(false, siting), it.reaches_source(true, siting)) {
                (_, true) => NO,
                (true, false) => self.is_source_in_other_bucket(),
                (false, false) => self.is_copy_source(),
            };
            self.all([self.picks_aws(it), !unreached])
        }))
    }

    pub(super) fn aws_laws(&self) -> Formula {
        let t = &self.terms;
        let (keys, has_bucket) =
            (|it| self.chosen(Choice::Keys, [it]), self.is(Field::Name(Name::Bucket), t.not(Term::EMPTY)));
        let key = |tag, text| self.is(Field::Key, t.then(t.symbol(tag), text));
        let subjects = [
            (Subject::Account, self.all([keys(NO_KEYS), !has_bucket])),
            (Subject::Bucket, self.all([keys(NO_KEYS), has_bucket])),
            (Subject::Lookup, self.all([keys(LOOKUP), has_bucket])),
            (Subject::Keys, self.all([keys(SOME_KEYS), has_bucket, !key(WHOLE, Term::ANY)])),
            (Subject::Object, self.all([keys(SOME_KEYS), has_bucket, key(WHOLE, t.not(Term::EMPTY))])),
        ];
        let is_implied = self.operation(|it| it.is_implied);
        let of_any_subject = self.any(subjects.iter().rev().map(|(_, law)| *law));
        let subjects =
            subjects.map(|(own, law)| self.implies(self.operation(|it| it.subject == own && !it.is_implied), law));
        let methods = ["GET", "HEAD", "POST", "PUT", "DELETE"].map(|method| {
            let is_own = self.operation(|it| it.method == method && !it.is_implied);
            self.implies(is_own, self.any([self.method([method]), self.is_copy_source()]))
        });
        let (is_s3, is_other) = (self.operation(|it| it.service == S3), self.call(Protocol::Aws, [NAMED, UNNAMED]));
        let is_call = self.call(Protocol::Aws, NAMED..FIRST_OPERATION + OPERATIONS.len());
        let must_name = QUERY_ONLY
            .into_iter()
            .filter(|it| *it != CLOUDSEARCH)
            .chain(issuers::all().map(|it| it.0).filter(|it| issuers::must_name_actions(it)));
        let has_dots = self.any([key(WHOLE, self.doubtful_path()), self.is_copy_source()]);
        self.all(subjects.into_iter().chain(methods).chain([
            self.any([self.call(Protocol::Aws, [ABSENT, MALFORMED]), is_call]),
            self.implies(is_implied, of_any_subject),
            self.implies(is_s3, self.service([S3])),
            self.implies(self.operation(|it| it.service != S3), self.service(["bedrock"])),
            self.implies(is_other, self.all([!self.service([S3]), keys(NO_KEYS), !has_bucket])),
            self.implies(self.call(Protocol::Aws, [UNNAMED]), !self.service(must_name)),
            self.implies(self.all([self.call(Protocol::Aws, [NAMED]), self.service(QUERY_ONLY)]), {
                self.all([self.method(["GET", "POST"]), self.body_is(&[BodyKind::Empty, BodyKind::Form])])
            }),
            self.implies(self.operation(|it| it.action.name == "DeleteObjects"), !key(PREFIX, t.not(Term::EMPTY))),
            self.implies(
                self.all([is_call, self.is(Field::Path, self.doubtful_path())]),
                self.all([is_s3, keys(SOME_KEYS), has_dots]),
            ),
        ]))
    }

    /// What a host's own name says of its calls. One that `is_meant` for an endpoint may be declared as any, in a
    /// configuration that the prover was not given.
    pub(in crate::prove) fn aws_site_laws(&self, host: &Host, facts: &Facts, is_meant: bool) -> Formula {
        let is_none = self.call(Protocol::Aws, [ABSENT, MALFORMED]);
        let Some(site) = Site::of(host, &facts.aws) else { return if is_meant { YES } else { is_none } };
        let in_bucket = |bucket| {
            let (is_own, is_other) = (self.named(Name::Bucket, [bucket]), self.is_source_in_other_bucket());
            let from_other = self.all([!is_own, is_other, self.named(Name::Destination, [bucket])]);
            self.any([self.all([is_own, !is_other]), from_other, !self.service([S3])])
        };
        self.all([
            !self.call(Protocol::Aws, [ABSENT]),
            self.service([site.service]),
            site.region.map_or(YES, |region| self.named(Name::AwsRegion, [region])),
            site.bucket.map_or(YES, |bucket| self.any([is_none, in_bucket(bucket)])),
        ])
    }

    fn issues(&self, wanted: impl Fn(&str, &str) -> bool) -> Formula {
        let t = &self.terms;
        self.any(issuers::all().filter(|&(service, action)| wanted(service, action)).map(|(service, action)| {
            let name = t.spelt(Spelling::Lower, t.text(action.to_ascii_lowercase()));
            match service {
                S3 => self.operation(|it| it.action.name == action),
                _ => self.all([
                    self.service([service]),
                    self.call(Protocol::Aws, [NAMED]),
                    self.is(Field::Name(Name::AwsAction), name),
                ]),
            }
        }))
    }

    fn returns_session_keys(&self) -> Formula {
        self.issues(issuers::returns_session_keys)
    }

    /// Nothing is captured from such a call.
    pub(in crate::prove) fn is_sts_without_keys(&self) -> Formula {
        self.all([self.service(["sts"]), !self.returns_session_keys()])
    }
}

impl Ruling<'_> {
    fn aws_rules(&self) -> impl Iterator<Item = (&Allowing<'_>, &Selector)> {
        self.allow.iter().flat_map(|each| {
            let selectors = each.rule.selectors.iter();
            selectors.filter_map(move |it| if let protocol::Selector::Aws(own) = it { Some((each, own)) } else { None })
        })
    }

    /// A call that returns credentials is refused if it has a secret under a rule that does not name it.
    pub(in crate::prove) fn keeps_issuer_from_secret(&self) -> Formula {
        let (l, is_claimed) = (self.logic, self.is_claimed_by(Protocol::Aws));
        let mut secrets: Vec<_> = self.aws_rules().flat_map(|(each, _)| &each.rule.secrets).collect();
        secrets.sort_unstable();
        secrets.dedup();
        if secrets.is_empty() || self.mode == Mode::Handshake {
            return NO;
        }
        let names = |selector: &Selector| {
            let by_name = l.is(Field::Name(Name::AwsAction), l.terms.spelt_names(&selector.action));
            let is_spelt = [
                l.operation(|it| selector.action.spell(&it.action.name)),
                l.all([l.call(Protocol::Aws, [NAMED]), by_name]),
            ];
            l.all([l.any(is_spelt), l.picks_aws(selector)])
        };
        let unnamed = secrets.into_iter().map(|secret| {
            let naming = self.aws_rules().filter(|(it, _)| !it.rule.captures() && it.rule.secrets.contains(secret));
            let may = l
                .all([self.has_secret(secret), !l.any(naming.map(|(it, selector)| l.all([it.fits, names(selector)])))]);
            // Another call of the request may lack the secret, and the request then has none.
            let has_it_always = self.aws_rules().all(|(it, _)| it.rule.secrets.contains(secret));
            let is_sole = l.any([has_it_always.into(), !l.service([S3])]);
            l.between(may, l.all([may, is_sole, self.is_claimed_by_alone(Protocol::Aws)]))
        });
        let is_captured = l.all([l.returns_session_keys(), self.captures(&|_| true)]);
        l.all([is_claimed, l.issues(|_, _| true), !is_captured, l.any(unnamed)])
    }

    /// Whatever else an S3 request does, its own operation must be allowed, and that has the request's method.
    pub(in crate::prove) fn allows_aws_method(&self) -> Formula {
        let (l, is_claimed) = (self.logic, self.is_claimed_by(Protocol::Aws));
        if is_claimed == NO || self.mode == Mode::Handshake {
            return YES;
        }
        let by_rule = self.aws_rules().map(|(each, selector)| {
            l.work().spend(4 * OPERATIONS.len());
            let own = OPERATIONS.iter().filter(|it| !it.is_implied && selector.has_action(Some(&it.action)));
            let mut methods: Vec<_> = own.map(|it| it.method).collect();
            methods.sort_unstable();
            methods.dedup();
            l.all([each.fits, l.method(methods)])
        });
        l.implies(l.all([is_claimed, l.service([S3])]), l.any(by_rule))
    }

    /// A copy from another bucket also needs a rule for the bucket that it writes to.
    pub(in crate::prove) fn allows_destination(&self) -> Formula {
        let (l, is_claimed) = (self.logic, self.is_claimed_by(Protocol::Aws));
        if is_claimed == NO || self.mode == Mode::Handshake {
            return YES;
        }
        let copies = || OPERATIONS.iter().filter(|it| matches!(it.header, Some((COPY_SOURCE, _))));
        let copying = self.aws_rules().filter(|(_, selector)| copies().any(|it| selector.has_action(Some(&it.action))));
        let by_rule = copying.map(|(each, selector)| {
            let tests = selector.bucket.condition.iter().flat_map(|condition| &condition.tests);
            let spelt = tests.filter_map(|test| match test {
                Test::Glob { glob, .. } => str::from_utf8(glob.literal()?).ok(),
                Test::Equals(text) => Some(&**text),
                _ => None,
            });
            let is_same = spelt.map(|name| l.all([l.named(Name::Bucket, [name]), l.named(Name::Destination, [name])]));
            l.all([each.fits, l.names(Name::Destination, &selector.bucket, Effect::Allow), !l.any(is_same)])
        });
        l.implies(l.all([is_claimed, l.is_source_in_other_bucket()]), l.any(by_rule))
    }
}

fn plain_start(pattern: &Pattern) -> impl Iterator<Item = &[u8]> {
    let is_plain = |name: &&[u8]| {
        name.first().is_some_and(u8::is_ascii_alphanumeric) && name.iter().all(|&byte| Symbols::word("._=-").has(byte))
    };
    pattern
        .steps
        .iter()
        .map_while(move |step| if let Step::One(glob) = step { glob.literal().filter(is_plain) } else { None })
}

impl Terms {
    /// As `Pattern::holds`.
    fn held_keys(&self, pattern: &Pattern) -> Term {
        let whole = self.segments(&pattern.steps);
        if pattern.steps.last() != Some(&Step::Any) {
            return self.then(self.symbol(WHOLE), whole);
        }
        let has_no_folder = pattern.steps.iter().all(|step| *step == Step::Any);
        let keys =
            if has_no_folder { Term::ANY } else { self.all([whole, self.text("/"), self.run(!Symbols::of("/"))]) };
        self.then(self.one(KEY_TAGS.into_iter().collect()), keys)
    }

    /// As `Pattern::touches`.
    fn touched_keys(&self, pattern: &Pattern) -> Term {
        let (whole, slash) = (self.segments(&pattern.steps), Symbols::of("/"));
        let marker = self.then(self.except(whole, self.then(Term::ANY, self.one(slash))), self.run(slash));
        let steps: Vec<_> = pattern.steps.iter().zip(pattern.text.split('/').chain(["**"])).collect();
        let prefixes = steps.into_iter().rev().fold(Term::NONE, |rest, (step, written)| {
            let Step::One(_) = step else { return Term::ANY };
            let unfinished = match written.split_once('*') {
                Some((start, _)) => {
                    self.or([self.start(self.text(start)), self.text_then(start.as_bytes(), self.run(!slash))])
                }
                None => self.start(self.text(written)),
            };
            self.or([unfinished, self.all([self.segments(std::slice::from_ref(step)), self.one(slash), rest])])
        });
        self.or([self.then(self.symbol(WHOLE), self.or([whole, marker])), self.then(self.symbol(PREFIX), prefixes)])
    }
}

pub(super) fn drafts(model: &Model<'_>, base: &Draft, facts: &dyn Fn(&Host) -> Facts) -> Vec<Draft> {
    let (service, bucket) = (model.name(Name::AwsService), model.name(Name::Bucket));
    let region = model.name(Name::AwsRegion);
    let mut drafts = Vec::new();
    // A region that no rule spells need not look like one.
    for region in [&region, DEFAULT_REGION, "eu-west-1", "us-west-2", "ap-south-1"] {
        let regional = format!("{service}.{region}.amazonaws.com");
        let hosts = [base.host.clone(), format!("{bucket}.{regional}"), format!("{bucket}.s3.amazonaws.com"), regional];
        for host in hosts {
            let Ok(parsed) = Host::parse(&host) else { continue };
            let facts = facts(&parsed);
            let Some(site) = Site::of(&parsed, &facts.aws).filter(|site| site.service == service) else { continue };
            let scope = format!(
                "AWS4-HMAC-SHA256 Credential=x/20250101/{}/{service}/aws4_request",
                site.region.unwrap_or(region)
            );
            for draft in requests(model, Draft { host: host.clone(), ..base.clone() }, &site) {
                drafts.extend([draft.clone(), draft.header("authorization", &scope)]);
            }
        }
    }
    drafts
}

fn requests(model: &Model<'_>, draft: Draft, site: &Site<'_>) -> Vec<Draft> {
    let (chosen, action) = (model.option(Choice::Call(Protocol::Aws)), model.name(Name::AwsAction));
    let with = |method: &str, path: &str| Draft { method: method.into(), path: path.into(), ..draft.clone() };
    let Some(operation) = chosen.checked_sub(FIRST_OPERATION).and_then(|index| OPERATIONS.get(index)) else {
        return match chosen {
            NAMED => vec![
                with(&draft.method, "/").parameter("Action", &action),
                with("POST", "/").text("application/x-amz-json-1.1", "").header("x-amz-target", &format!("x.{action}")),
                with("POST", "/model/x/invoke"),
            ],
            _ => vec![draft],
        };
    };
    if operation.service != S3 {
        return vec![with("POST", &format!("/model/x/{}", operation.parameters))];
    }
    let readings = model.values(&Field::Key);
    let reading = |tag: u8| readings.iter().find_map(|reading| Some(text_of(reading.strip_prefix(&[tag.into()])?)));
    let (bucket, key) = (model.name(Name::Bucket), reading(WHOLE).filter(|key| !key.is_empty()).unwrap_or("x".into()));
    let object = format!("/{bucket}/{}", encode_path(key.as_bytes()));
    let path = match (operation.subject, site.bucket) {
        (Subject::Object, None) => object.clone(),
        (Subject::Object, Some(_)) => format!("/{}", encode_path(key.as_bytes())),
        (Subject::Account, _) | (_, Some(_)) => "/".into(),
        (_, None) => format!("/{bucket}"),
    };
    let named = operation.parameters.split_whitespace();
    let mut own = named.fold(with(operation.method, &path), |draft, name| {
        draft.parameter(name, if name == "list-type" { "2" } else { "1" })
    });
    if let Some(prefix) = reading(PREFIX).filter(|prefix| operation.subject == Subject::Keys && !prefix.is_empty()) {
        own = own.parameter("prefix", &prefix);
    }
    let mut all = vec![match operation.header {
        Some((COPY_SOURCE, _)) => own.header(COPY_SOURCE, &object),
        Some((name, value)) => own.header(name, value),
        None => own,
    }];
    if operation.action.name == GET_OBJECT {
        all.push(with("PUT", &path).header(COPY_SOURCE, &object));
        if model.has(Flag::OtherBucket) {
            // The model cannot always tell the two buckets apart, and a glob that fits one may fit a longer name.
            let (key, destination) = (encode_path(key.as_bytes()), model.name(Name::Destination));
            let paths = match site.bucket {
                Some(_) => vec![path],
                None => vec![format!("/{destination}/{key}"), format!("/{bucket}x/{key}")],
            };
            for path in paths {
                let sources = [object.clone(), format!("/{bucket}x/{key}")];
                all.extend(sources.map(|source| with("PUT", &path).header(COPY_SOURCE, &source)));
            }
        }
    }
    all
}
