use super::{allows, denies};

/// Runs `check` on space-separated queries.
#[track_caller]
fn queries(check: fn(&str, &[&str], &[&str]), cases: &[(&str, &str, &str)]) {
    for (conditions, matched, unmatched) in cases {
        let [matched, unmatched] =
            [matched, unmatched].map(|all| all.split(' ').map(|query| format!("GET /?{query}")).collect::<Vec<_>>());
        let [matched, unmatched] = [&matched, &unmatched].map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        check(&format!("query: {{{conditions}}}"), &matched, &unmatched);
    }
}

#[test]
fn each_form_of_value_fits_what_it_says() {
    queries(
        allows,
        &[
            ("k: a*z", "k=az k=a/b/z k=a%2Fz&other=1", "k=Az k=azx other=1 k"),
            ("k: '*'", "k k= k=x", "other=1"),
            ("k: [a, b]", "k=a k=b k=a&k=b", "k=c k=a,b"),
            ("k: a b", "k=a+b k=a%20b", "k=a%2Bb k=a%2520b"),
            ("k: {equals: a*}", "k=a* k=a%2A", "k=ab"),
            ("k: {regex: 'a|b+'}", "k=a k=bb", "k=ab k=xa k=a%0A k=%FF"),
            ("k: 7", "k=7 k=7.0 k=07", "k=8 k=7x k=%2B7 k=7e0"),
            ("k: '7'", "k=7", "k=7.0"),
            ("k: 007", "k=007", "k=7"),
            ("k: 9007199254740993", "k=9007199254740993", "k=9007199254740992"),
            ("k: {min: -1.5, max: '100'}", "k=-1.5 k=0 k=100", "k=-2 k=100.01 k=1e1 k=0x10 k=010 k=NaN k= k=+5"),
            ("k: true", "k=true", "k=True k=1 k=false"),
            (
                "k: {path: out/**}",
                "k=out k=out/a%2Fb k=out/%252e%252e",
                "k=out/../x k=out%2F..%2Fx k=out/..%5Cx k=outer k=/out",
            ),
            ("k: {optional: [a, b]}", "other=1 k=a", "k=c k="),
            ("k: {absent: true}", "other=1 kk=1", "k k= k=a"),
            ("a: 1, b: 2", "a=1&b=2", "a=1 b=2"),
        ],
    );
}

#[test]
fn an_allow_rule_needs_every_value_that_a_server_might_find() {
    let late = format!("{}my_key=ok", "a&".repeat(1000));
    queries(
        allows,
        &[
            (
                "my_key: ok",
                "my_key=ok&my_key=ok my%5Fkey=ok my_key=ok&my_key[]=ok&a=b;c",
                "my_key=ok&my_key=no my_key=no&my_key=ok",
            ),
            ("my_key: ok", "&&my_key=ok", &format!("MY_KEY=ok my_key[]=ok a=1;my_key=ok {late}")),
            (
                "my_key: {optional: ok}",
                "my_keys=no key=no",
                "MY_KEY=no my.key=no my+key=no +my_key=no my[key=no a=1;my_key=no my_key;a=1",
            ),
            ("my_key: {optional: ok}", "my_key[0]=ok", "my_key[]=no my_key%5B0%5D=no [my_key]=no my_key[$ne]=ok"),
            ("'f[state]': {optional: ok}", "f[state]=ok&f[other]=no", "f[state][]=no f[state]x=no f=no"),
            ("k: '*.txt'", "k=a.txt", "k=key.pem;.txt"),
            ("k: 'a;b'", "k=a;b k=a%3Bb", "k=a;b&x;k=c"),
        ],
    );
}

#[test]
fn a_deny_rule_needs_one_value_that_a_server_might_find() {
    queries(
        denies,
        &[
            (
                "k: bad",
                "k=bad k=ok&k=bad K=bad k[]=bad a=1;k=bad k=bad;a=1 %6B=%62ad k[$ne]=ok",
                "k=ok other=bad k=%2562ad",
            ),
            ("k: [a b, c+d]", "k=a+b k=c+d k=c%2Bd", "k=ab"),
            ("k: {min: 100}", "k=100 k=1e3 k=200x k=0x99 k=+200", "k=99 other=1"),
            ("k: 5", "k=5 k=05 k=5.9", "k=6"),
            ("k: true", "k=true k=1 k=True k", "k=false other=1"),
            ("k: {regex: '.*bad.*'}", "k=%0Abad k=%FFbad", "k=good"),
            ("k: {path: /etc/**}", "k=/etc/x k=//ETC k=/tmp/../etc k=%5Cetc", "k=/tmp/x"),
            ("k: {absent: true}", "other=1 K=1", "k=1"),
            ("a: 1, b: 2", "a=1&b=2", "a=1 b=2"),
        ],
    );
}

#[test]
fn headers_are_read_in_every_spelling() {
    allows(
        "headers: {X-Env: dev*}",
        &["GET /\nx-env: dev", "GET /\nX-Env: dev1\nX-Env: dev2", "GET /\nX-Env: dev1, dev2"],
        &[
            "GET /",
            "GET /\nX-Env: dev\nX-Env: prod",
            "GET /\nX-Env: dev, prod",
            "GET /\nX-Env: dev\nX_Env: prod",
            "GET /\nX_Env: dev",
            "GET /\nX-Env: dev\nConnection: x-env",
        ],
    );
    allows(
        "headers: {user-agent: Mozilla*}",
        &["GET /\nUser-Agent: Mozilla (KHTML, like Gecko)"],
        &["GET /\nUser-Agent: curl"],
    );
    allows("headers: {accept: 'a/b, c/d'}", &["GET /\nAccept: a/b, c/d"], &["GET /\nAccept: a/b"]);
    denies(
        "headers: {x-env: [prod, 'a, b']}",
        &[
            "GET /\nX-Env: dev\nX-Env: prod",
            "GET /\nX-Env: dev,prod",
            "GET /\nX_ENV: prod",
            "GET /\nX-Env: a\nX-Env: b",
        ],
        &["GET /", "GET /\nX-Env: dev", "GET /\nX-Env: prod\nConnection: x-env"],
    );
}
