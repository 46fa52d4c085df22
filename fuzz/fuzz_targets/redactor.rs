//! The redactor agrees with a naive one, at any split: it masks each secret as real encoders spell it, and nothing else.
//!
//! The first line holds the secrets, with tabs between them. In the rest, a byte 1 and the next stand for a spelling.
#![no_main]

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tollkeep_fuzz::{hex, split_at_mark, stream::pieces};
use tollkeep_gateway::fuzzing::Redactor;

/// More than the few for which each has a pass of its own.
const MAX_SECRETS: usize = 3;
const MAX_TEXT_BYTES: usize = 3000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((first, template)) = split_at_mark(input, b"\n") else { return };
    let is_value = |it: &&[u8]| it.trim_ascii().len() >= 8 && it.len() <= 200 && !it.iter().any(u8::is_ascii_control);
    let secrets = Vec::from_iter(first.split(|&byte| byte == b'\t').filter(is_value).take(MAX_SECRETS));
    let forms = Vec::from_iter(secrets.iter().flat_map(|secret| forms(secret)));
    let spellings = Vec::from_iter(forms.iter().flat_map(|form| spellings(form)));
    let (mut text, mut template) = (Vec::new(), template.iter());
    while let Some(&byte) = template.next().filter(|_| !secrets.is_empty() && text.len() < MAX_TEXT_BYTES) {
        match (byte == 1).then(|| template.next()).flatten() {
            Some(&choice) => text.extend(&spellings[usize::from(choice) % spellings.len()]),
            None => text.push(byte),
        }
    }

    let redactor = Redactor::new(&secrets).unwrap();
    let whole = redactor.mask(&text);
    let (cut, _) = redactor.relay(http::Response::new(()).into_parts().0, &pieces(&text)).unwrap();
    let (mut must, mut may) = (vec![false; text.len()], vec![false; text.len()]);
    for start in 0..text.len() {
        let rest = &text[start..];
        for spelling in spellings.iter().filter(|spelling| spelling[0] == rest[0] && rest.starts_with(spelling)) {
            must[start..start + spelling.len()].fill(true);
        }
        // In base64, a neighbour may hold some of the secret's bits.
        let could_start = |form: &&Vec<u8>| form[0] == rest[0] || b"+%\\".contains(&rest[0]);
        for length in forms.iter().filter(could_start).filter_map(|form| longest_spelling(form, rest)) {
            may[start.saturating_sub(1)..text.len().min(start + length + 1)].fill(true);
        }
    }
    for masked in [&whole, &cut] {
        assert_eq!(masked.len(), text.len());
        let is_wrong = |&at: &usize| {
            if must[at] { !b"REDACTEDx".contains(&masked[at]) } else { !may[at] && masked[at] != text[at] }
        };
        assert_eq!((0..text.len()).find(is_wrong), None, "\n{}\n{}", text.escape_ascii(), masked.escape_ascii());
    }
    assert!(cut == whole, "\n{}\n{}", cut.escape_ascii(), whole.escape_ascii());
});

/// The secret, in hex, and the characters of its base64 that depend on nothing else, at each alignment.
fn forms(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut forms = vec![secret.to_vec(), hex(secret).into(), hex(secret).to_uppercase().into()];
    for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            let [low, high] = [0, 0xff].map(|byte| alphabet.encode([&vec![byte; offset], secret, &[byte]].concat()));
            forms.push(low.bytes().zip(high.bytes()).filter(|(low, high)| low == high).map(|(it, _)| it).collect());
        }
    }
    forms
}

fn spellings(form: &[u8]) -> Vec<Vec<u8>> {
    let mut all =
        vec![percent_encode(form, NON_ALPHANUMERIC).to_string(), url::form_urlencoded::byte_serialize(form).collect()];
    if let Ok(text) = str::from_utf8(form) {
        let quoted = serde_json::to_string(text).unwrap();
        let json = &quoted[1..quoted.len() - 1];
        let escaping = |marks: &str, spell: fn(u16) -> String| {
            let is_kept = |unit: &u8| unit.is_ascii() && !marks.as_bytes().contains(unit);
            let unit =
                |unit| u8::try_from(unit).ok().filter(is_kept).map_or_else(|| spell(unit), |it| char::from(it).into());
            String::from_iter(json.encode_utf16().map(unit))
        };
        let python = escaping("", |unit| format!("\\u{unit:04x}"));
        let dotnet = escaping("+<>&'`", |unit| format!("\\u{unit:04X}"));
        let go = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        let php = python.replace('/', "\\/");
        all.extend([json.into(), python, dotnet, go, php]);
    }
    let mut all = Vec::from_iter(all.into_iter().map(String::into_bytes).chain([form.to_vec()]));
    all.sort();
    all.dedup();
    all
}

/// The most of `text` that can be read as `form`, with any of its characters escaped in any way.
fn longest_spelling(form: &[u8], text: &[u8]) -> Option<usize> {
    // A backtracking search would take exponential time, so each pair of places is visited once.
    let (mut open, mut seen, mut longest) = (vec![(0, 0)], Vec::new(), None);
    while let Some((done, at)) = open.pop() {
        if done == form.len() {
            longest = longest.max(Some(at));
        }
        for (meaning, length) in meanings(&text[at..]) {
            let next = (done + meaning.len(), at + length);
            if form[done..].starts_with(&meaning) && !seen.contains(&next) {
                seen.push(next);
                open.push(next);
            }
        }
    }
    longest
}

/// What the start of `text` could stand for, and in how many bytes.
fn meanings(text: &[u8]) -> Vec<(Vec<u8>, usize)> {
    let number =
        |at: usize, digits: usize| u16::from_str_radix(str::from_utf8(text.get(at..at + digits)?).ok()?, 16).ok();
    let mut all = Vec::from_iter(text.first().map(|&byte| (vec![byte], 1)));
    match *text {
        [b'+', ..] => all.push((vec![b' '], 1)),
        [b'%', ..] => all.extend(number(1, 2).map(|byte| (vec![byte as u8], 3))),
        [b'\\', b'u', ..] => {
            let units = Vec::from_iter([number(2, 4), number(8, 4)].into_iter().map_while(|unit| unit));
            let first = char::decode_utf16(units.iter().copied()).next().and_then(Result::ok);
            all.extend(first.map(|it| (it.to_string().into(), 6 * it.len_utf16())));
            all.extend(units.first().and_then(|&unit| u8::try_from(unit).ok()).map(|byte| (vec![byte], 6)));
        }
        [b'\\', byte, ..] => all.push((vec![byte], 2)),
        _ => {}
    }
    all
}
