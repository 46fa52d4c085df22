use super::{ALLOWED, AMBIGUOUS, allows, denies, expect};

/// Runs `check` on GET requests for space-separated paths.
#[track_caller]
fn table(check: fn(&str, &[&str], &[&str]), cases: &[(&str, &str, &str)]) {
    for (pattern, matched, unmatched) in cases {
        let [matched, unmatched] =
            [matched, unmatched].map(|paths| paths.split(' ').map(|path| format!("GET {path}")).collect::<Vec<_>>());
        let [matched, unmatched] = [&matched, &unmatched].map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        check(&format!("path: '{pattern}'"), &matched, &unmatched);
    }
}

#[test]
fn an_allow_rule_matches_only_what_every_server_reads_that_way() {
    table(
        allows,
        &[
            ("/", "/ /?a=b", "/a //"),
            ("/a/b", "/a/b /%61/b /a/b?x", "/a/b/ /A/b /a//b //a/b /a%2Fb /a/b;x /a/bc /a /%2561/b"),
            ("/a/**", "/a /a/ /a/b/c /a/b%2Fc /a//b /a/b;c /a/%5C /a/%252e%252e", "/ab /a%2Fb /a;x/b //a/b"),
            ("/a/*", "/a/b /a/b;v=1 /a/b%20c /a/...", "/a /a/ /a/b/ /a/b/c /a/b%2Fc /a/b%2fc /a/b%5Cc /a/;x"),
            ("/a/*/b", "/a/x/b", "/a//b /a/;/b /a/x/y/b /a/b"),
            ("/a/**/b", "/a/b /a/x/y/b /a/b/b", "/a/x/b/c /a/x%2Fb"),
            ("/f/*.txt", "/f/a.txt /f/.txt", "/f/key.pem;.txt /f/key.pem%3B.txt /f/a%2Fb.txt /f/a.txt.gz"),
            ("/f/*.txt;v=*", "/f/a.txt;v=1", "/f/key.pem;.txt;v=1 /f/a.txt"),
            ("/f/*.txt", "/f/a.txt%3F.txt /f/a%2523.txt", "/f/key.pem%23.txt /f/key.pem%3f.txt /f/a.txt%3Fb%23.txt"),
            ("/u/*/profile", "/u/ada/profile", "/u/ada%3F/profile /u/ada%23/profile"),
            ("/d/**/x.txt", "/d/a/x.txt /d/x.txt%3F/x.txt", "/d/key.pem%3F/x.txt"),
            ("/a/*", "/a/what%3F /a/c%23 /a/b%3Fc%23d", "/a/%3F /a/%23b"),
            ("/a/**", "/a/%3F /a/b%23/c", "/a%3F/b"),
            ("/c%23/*.txt", "/c%23/a.txt /c%23/a%23.txt", "/c%23/key.pem%3F.txt"),
            ("/@scope%2fname", "/@scope%2fname /%40scope%2Fname", "/@scope/name /@scope%252fname"),
            ("/p/group%2F*/x", "/p/group%2Fname/x", "/p/group%2Fa%2Fb/x /p/group/name/x /p/group%2Fa%5Cb/x"),
            ("/a%2Ab", "/a*b /a%2ab", "/ab /axb"),
            ("/café", "/caf%C3%A9 /café", "/cafe /CAF%C3%89"),
            ("/a*b*b", "/abb /axbybzb", "/ab"),
        ],
    );
}

#[test]
fn a_deny_rule_matches_what_any_server_reads_that_way() {
    table(
        denies,
        &[
            (
                "/admin",
                "/admin /admin/ /ADMIN //admin /admin// /%61dmin /adm%C4%B1n",
                "/admins /admin/x /x/admin /%2561dmin",
            ),
            (
                "/admin/",
                "/admin /admin;x /;x/admin /admin%3Bx /admin%2F /%2Fadmin /admin%5C /admin%20 /admin. /admin%0A",
                "/",
            ),
            (
                "/a/b/**",
                "/a/b /a//b/c /a%2Fb /a%5Cb/c /a;x/b;y/c /a;x%2Fy/b /a%2Fb;x /a/;/b /a%3Bx%2Fb",
                "/a/bc /a%252Fb",
            ),
            ("/p/*/keys", "/p/x/keys /p/g%2Fn/keys /p%2Fx%2Fkeys /p//keys /p/a%5Cb%2Fkeys", "/p/keys /p/a/b/keys"),
            ("/p/g%2Fn/**", "/p/g%2Fn /p/G%2fN/x /p/g/n", "/p/g%2Fother /p/g"),
            ("/**/*.PEM", "/a.pem /x/y/a.Pem;.txt /a%3Bb.pem;x /x%2Fa.pem/", "/a.pem.txt"),
            ("/admin/**", "/admin%3Fx /admin%3f/x /admin%23 /admin;x%3F //admin.%23", "/admin%253F /x%3F/admin"),
            ("/*.pem", "/x.pem%3F /x.pem%23 /x%3F.pem /x%23.pem%3Fy /x.pem%3Fa%3Fb", "/x%3F.pem.txt"),
            ("/a/*", "/a/b /a/b/", "/a /a/ /a/b/c"),
            ("/", "/ // /;x", "/a"),
            ("/É", "/%C3%A9 /%C3%89", "/e"),
        ],
    );
}

#[test]
fn targets_that_could_lead_elsewhere_are_refused() {
    let dots =
        "/a/../b /a/./b /a/.. /. /a/%2e%2E/b /a/.%2e/b /a/..%2Fb /a%2F../b /a/..%5Cb /a/..;/b /a/.;x/b /a/..%3B/b";
    let others =
        "/a/..%20/b /a/.%09./b /a/..%3F /a/%C0%AE%C0%AE/b /a\\b /a%00 /a% /a%2 /a%zz /a%u002e /?q=%00 /?q=100%";
    let ordinary =
        "/.well-known/x /a...b /a..b /..a /a/%252e%252e /%FF /?next=https://a.test/../b;c&d=%2e%2e%2f /?q=a\\b";
    for (paths, expected) in [(dots, AMBIGUOUS), (others, AMBIGUOUS), (ordinary, ALLOWED)] {
        for path in paths.split(' ') {
            expect("allow: [{host: api.test}]", &[(&format!("GET {path}"), expected)]);
        }
    }
}

#[test]
fn a_path_in_a_value_does_not_end_at_a_mark() {
    allows("query: {file: {path: '/f/*.txt'}}", &["GET /?file=/f/no%231.txt"], &["GET /?file=/f/no%231.pem"]);
}

/// A matcher that backtracks would never finish these.
#[test]
fn many_wildcards_do_not_multiply() {
    let (segments, letters) = (format!("GET {}", "/a".repeat(20_000)), format!("GET /{}", "a".repeat(60_000)));
    allows(
        &format!("path: ['{}/b', '/{}b']", "/**/a".repeat(30), "*a".repeat(30)),
        &["GET /aaaaaaaaaaaaaaaaaaaaaaaaaaaaaab"],
        &[&segments, &letters],
    );
}
