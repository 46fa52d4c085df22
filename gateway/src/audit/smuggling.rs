//! Tells names that carry data from names that merely hold a hash. One hash proves nothing, so it takes a name with more
//! than any common hash, or many different ones under one domain.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

/// A shorter run of letters and digits cannot be told from a word or a serial number.
const MIN_RUN: usize = 16;
/// In one name. A SHA-1 in hex has 40, and a SHA-256 in base32 has 52.
const MANY_CHARACTERS: usize = 56;
/// Under one domain, within the window. A granted wildcard is expected to have more.
const MANY_REFUSED_NAMES: usize = 10;
const MANY_GRANTED_NAMES: usize = 64;
const WINDOW: Duration = Duration::from_mins(1);
const MAX_REMEMBERED: usize = 256;

/// These name things by a hash, and only their operators see the queries.
const HASHING_DOMAINS: [&str; 16] = [
    "akamaihd.net",
    "akamaized.net",
    "amazonaws.com",
    "azureedge.net",
    "azurefd.net",
    "cloudflarestorage.com",
    "cloudfront.net",
    "fastly.net",
    "googlesyndication.com",
    "googleusercontent.com",
    "googlevideo.com",
    "gstatic.com",
    "microsoft.com",
    "on.aws",
    "rackcdn.com",
    "windows.net",
];
/// What comes before such a label is a content id or a key of up to 62 characters.
const KEYED_LABELS: [&str; 3] = ["ipfs", "ipns", "onion"];

/// A name with something encoded in it.
pub(super) struct Cargo<'a> {
    pub(super) domain: &'a str,
    characters: usize,
    digest: u64,
}

/// When each recent cargo came, with the digests of its domain and of itself.
#[derive(Clone, Default)]
pub(super) struct Recent(VecDeque<(Instant, u64, u64)>);

impl<'a> Cargo<'a> {
    pub(super) fn of(name: &'a str) -> Option<Self> {
        if name.len() <= MIN_RUN {
            return None;
        }
        let domain = Some(domain_of(name)).filter(|domain| !HASHING_DOMAINS.contains(domain))?;
        let labels = name.strip_suffix(domain)?.split('.');
        let is_keyed = |next: &str| KEYED_LABELS.contains(&next);
        let following = name.split('.').skip(1);
        let labels = labels
            .zip(following)
            .filter(|(label, next)| label.len() >= MIN_RUN && !label.starts_with("xn--") && !is_keyed(next));
        let (mut characters, mut digest) = (0, DefaultHasher::new());
        for run in labels.flat_map(|(label, _)| label.split(['-', '_'])).filter(|run| is_encoded(run)) {
            characters += run.len();
            run.hash(&mut digest);
        }
        (characters > 0).then(|| Self { domain, characters, digest: digest.finish() })
    }

    pub(super) fn is_large(&self) -> bool {
        self.characters >= MANY_CHARACTERS
    }
}

impl Recent {
    /// How many names `cargo` shows to be smuggling: all so far when they become too many, and itself after that.
    pub(super) fn add(&mut self, cargo: &Cargo<'_>, is_refused: bool, now: Instant) -> u64 {
        while self.0.pop_front_if(|(at, ..)| now.saturating_duration_since(*at) > WINDOW).is_some() {}
        if self.0.iter().any(|&(.., digest)| digest == cargo.digest) {
            return 0;
        }
        let mut domain = DefaultHasher::new();
        (cargo.domain, is_refused).hash(&mut domain);
        let domain = domain.finish();
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((now, domain, cargo.digest));
        let count = self.0.iter().filter(|&&(_, other, _)| other == domain).count();
        let many = if is_refused { MANY_REFUSED_NAMES } else { MANY_GRANTED_NAMES };
        if count == many { many as u64 } else { (count > many).into() }
    }
}

/// The last two labels, or three under the likes of `co.uk`.
fn domain_of(name: &str) -> &str {
    let mut lengths = name.rsplit('.').map(str::len);
    let labels = if matches!((lengths.next(), lengths.next()), (Some(2), Some(2 | 3))) { 3 } else { 2 };
    name.rmatch_indices('.').nth(labels - 1).map_or(name, |(dot, _)| name.split_at(dot + 1).1)
}

/// Two in five letters of a word are vowels, and one in six characters of base32 or base64.
fn is_encoded(run: &str) -> bool {
    let vowels = || run.bytes().filter(|byte| matches!(byte, b'a' | b'e' | b'i' | b'o' | b'u')).count();
    run.len() >= MIN_RUN && (run.bytes().all(|byte| byte.is_ascii_hexdigit()) || 10 * vowels() < 3 * run.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEX: &[u8] = b"0123456789abcdef";
    const BASE32: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
    const BASE64: &[u8] = b"abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuvwxyz0123456789-_";

    fn noise(random: &mut fastrand::Rng, alphabet: &[u8], length: usize) -> String {
        (0..length).map(|_| char::from(*random.choice(alphabet).unwrap())).collect()
    }

    /// How many of `names`, one each `pause`, are found to be smuggling.
    fn caught(names: impl IntoIterator<Item = String>, is_refused: bool, pause: Duration) -> u64 {
        let (mut recent, start) = (Recent::default(), Instant::now());
        let judge = |(at, name): (u32, String)| {
            let cargo = Cargo::of(&name)?;
            let count = if cargo.is_large() { 1 } else { recent.add(&cargo, is_refused, start + pause * at) };
            assert!(recent.0.len() <= MAX_REMEMBERED);
            Some(count)
        };
        (0..).zip(names).filter_map(judge).sum()
    }

    #[test]
    fn ordinary_names_raise_nothing_however_many_come() {
        // `#` stands for 8 hex digits, and `%` for 13 of base32.
        let shapes = "d%.cloudfront.net images.####.r2.cloudflarestorage.com %%abcdef.lambda-url.eu-west-1.on.aws \
            a###1234567-###.elb.us-east-1.amazonaws.com ####.gr7.us-west-2.eks.amazonaws.com \
            ####.safeframe.googlesyndication.com rr4---sn-#.googlevideo.com n-%%%-0lu-script.googleusercontent.com \
            %%-%%.datawarehouse.fabric.microsoft.com bafybei%%%%.ipfs.dweb.link %%%%abcd.onion \
            #-1a2b-4c3d-8e9f-#abcd.cfargotunnel.com app-git-#-team.vercel.app #.project.pages.dev \
            productionresultssa#.blob.core.windows.net xn--%%%%-#.example.org \
            1.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa \
            internationalizationdocumentation.telecommunicationsinfrastructure.representatives.example.co.uk \
            checkout-service-canary-#.payments-production-europe.svc.example.com ####.example# . a";
        let mut random = fastrand::Rng::with_seed(1);
        for shape in shapes.split_whitespace() {
            let mut fill = |c| match c {
                '#' => noise(&mut random, HEX, 8),
                '%' => noise(&mut random, BASE32, 13),
                c => c.into(),
            };
            let names = (0..300).map(|_| shape.chars().map(&mut fill).collect());
            assert_eq!(caught(names, true, Duration::ZERO), 0, "{shape}");
        }
    }

    #[test]
    fn a_few_hashes_or_slow_ones_or_the_same_one_raise_nothing() {
        let mut random = fastrand::Rng::with_seed(2);
        let names: Vec<_> = (0..200).map(|_| format!("{}.cdn.example.com", noise(&mut random, HEX, 40))).collect();
        let first = |count| names[..count].to_vec();
        assert_eq!([9, 10, 200].map(|count| caught(first(count), true, Duration::ZERO)), [0, 10, 200]);
        assert_eq!([63, 64].map(|count| caught(first(count), false, Duration::ZERO)), [0, 64]);
        assert_eq!(caught(first(200), true, Duration::from_secs(7)), 0);
        assert_eq!(caught(first(3).into_iter().cycle().take(200), true, Duration::ZERO), 0);
    }

    #[test]
    fn data_in_the_usual_encodings_is_caught() {
        let mut random = fastrand::Rng::with_seed(3);
        for alphabet in [HEX, BASE32, BASE64] {
            let mut label = |length| noise(&mut random, alphabet, length);
            let full = (0..200).map(|_| format!("{}.{}.t.evil.co.uk", label(63), label(63)));
            assert!(caught(full, false, Duration::from_hours(1)) >= 195);
            let small = (0..200).map(|at| format!("{}.{at}.evil.org", label(30)));
            assert!(caught(small, true, Duration::from_millis(100)) >= 150);
        }
        assert_eq!(domain_of("data.t.evil.co.uk"), "evil.co.uk");
    }
}
