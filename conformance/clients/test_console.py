"""The web console, in headless Chromium. A test fails on any error in the page, and on any load from elsewhere."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.tollkeep import PATIENCE, TOKEN, assert_no_secret
from playwright.sync_api import expect, sync_playwright

ORIGIN = "http://127.0.0.1:7070"
CONFIG = """
version: 1
secrets:
  api: {from: "env:API_TOKEN", hosts: [api.example.com]}
"""
GRANT = """
version: 1
name: triage
allow:
  - {id: read, host: api.example.com, methods: [GET], path: /issues/**, secret: api, limit: {total: 10}}
  - {id: deploy, host: api.example.com, methods: [POST], path: /deploy, approval: required}
  - {id: rpc, host: api.example.com, path: /rpc, jsonrpc: {method: ping}}
"""
CURL = "curl -s -o /dev/null -w '%{http_code}'"
WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
ESCAPES = "\x1b[2J\x1b]0;owned\x07\u202etxt.exe"
# What the browser logs of a refusal, of a stopped gateway, and of one test's own try at markup.
EXPECTED = re.compile("Failed to (load resource|fetch)|^This document requires 'TrustedHTML'")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1440, "height": 900}, locale="en-US", reduced_motion="reduce") as tabs:
        page, faults = tabs.new_page(), []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: request.url.startswith(ORIGIN) or faults.append(request))
        page.on("console", lambda it: EXPECTED.search(it.text) or faults.append(it))
        yield page
        assert faults == []
        assert_no_secret(page.content().encode(), "the page")


@pytest.fixture
def gateway(tollkeep, upstream):
    upstream.serve("api.example.com")
    tollkeep.write("grant.yaml", GRANT)
    with tollkeep.serve(CONFIG, "--console", "7070"):
        yield tollkeep


def sign_in(page, tollkeep):
    link = tollkeep.shell("tollkeep console").stdout.strip()
    page.goto(link)
    expect(page.get_by_role("heading", name="Activity")).to_be_visible()
    return link


def create(gateway, name, task="fix the login"):
    """Makes a sandbox, and returns a function that runs a script in it."""
    create = f'tollkeep sandbox create {name} --grant grant.yaml --proxy 127.0.0.1:3128 --task "$TASK"'
    gateway.shell(create, env={"TASK": task})
    env = dict(line.split("=", 1) for line in gateway.shell(f"tollkeep sandbox env {name}").stdout.splitlines())
    return lambda script, status=0: gateway.shell(script, status, env).stdout


def work(inside):
    assert inside(f"{CURL} {WITH_TOKEN} https://api.example.com/issues/[1-3]") == "200" * 3
    assert inside(f"{CURL} -X POST https://api.example.com/admin/users") == "403"
    assert inside(f"{CURL} {WITH_TOKEN} https://paste.example.com/new") == "403"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def requests_in(page):
    return region(page, "Live feed").get_by_role("row").filter(has_text=re.compile("(GET|POST) "))


def go(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()


def assert_accessible(page):
    """By axe's rules, which include contrast, in both themes."""
    page.evaluate(Path(os.environ["AXE"]).read_text())
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']}).then(it => it.violations)")
        assert [(rule["id"], node["html"], node["failureSummary"]) for rule in found for node in rule["nodes"]] == []


def test_a_link_works_once_and_a_reload_keeps_the_tab_signed_in(page, gateway):
    page.goto(ORIGIN)
    page.get_by_label("Or paste the link").fill("not-a-token-of-this-gateway")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown, used or too old")
    assert_accessible(page)

    link = sign_in(page, gateway)
    assert "code" not in page.url
    page.reload()
    expect(region(page, "Live feed")).to_contain_text("Refused an admin call POST /session")
    page.get_by_role("radio", name="Denied").check()
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert page.evaluate("[sessionStorage.length, localStorage.length, document.cookie]") == [0, 0, ""]
    for section, text in [("Findings", "No findings"), ("Sandboxes", "No sandboxes")]:
        go(page, section)
        expect(page.get_by_text(text)).to_be_visible()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("unknown, used or too old")


def test_from_a_refusal_to_its_reason_its_sandbox_and_a_revocation(page, gateway, upstream):
    sign_in(page, gateway)
    inside = create(gateway, "job")
    work(inside)
    expect(region(page, "Requests")).to_contain_text("3 allowed2 denied")
    page.get_by_role("radio", name="Denied").check()
    expect(requests_in(page)).to_have_count(2)
    requests_in(page).filter(has_text="paste").click()
    expect(page.get_by_role("dialog")).to_contain_text("No rule allows")
    expect(page.get_by_text("To allow it"), "no rule is offered for what raised a finding").to_have_count(0)
    page.get_by_role("button", name="Close").click()
    page.get_by_role("searchbox").fill("post ADMIN")
    expect(requests_in(page)).to_have_count(1)
    assert_accessible(page)

    requests_in(page).click()
    why = page.get_by_role("dialog", name="Why it was refused")
    expect(why).to_contain_text("No rule allows POST api.example.com/admin/users.")
    assert_accessible(page)
    rule = why.locator("pre").first.inner_text()
    gateway.write("wider.yaml", f"version: 1\nallow:\n{rule}")
    gateway.shell("tollkeep explain --grant wider.yaml POST https://api.example.com/admin/users")
    gateway.shell("tollkeep explain --grant wider.yaml POST https://api.example.com/admin/other", 1)

    why.get_by_role("link", name="job").click()
    expect(region(page, "Grant")).to_contain_text("GET api.example.com/issues/**")
    expect(region(page, "Budgets")).to_contain_text("3 of 10")
    expect(region(page, "Destinations").get_by_role("listitem")).to_contain_text(["api.", "paste.example.com1 denied"])
    expect(region(page, "Secrets used")).to_contain_text("api3 uses")
    assert_accessible(page)

    page.get_by_role("button", name="Revoke").click()
    page.get_by_role("button", name="Cancel").click()
    assert inside(f"{CURL} https://api.example.com/issues/4") == "200"
    page.get_by_role("button", name="Revoke").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("This sandbox is gone")).to_be_visible()
    inside(f"! {CURL} -f https://api.example.com/issues/5")
    assert len(upstream.requests) == 4

    go(page, "Findings")
    expect(page.get_by_role("row").filter(has_text="Misused placeholder")).to_contain_text("job")
    assert_accessible(page)
    go(page, "Sandboxes")
    expect(page.get_by_role("row").filter(has_text="job")).to_contain_text("Revoked")
    assert_accessible(page)


def test_by_keyboard_alone(page, gateway):
    work(create(gateway, "job"))
    sign_in(page, gateway)
    page.keyboard.type("/issues/ get")
    rows = region(page, "Live feed").locator("tbody tr")
    expect(rows).to_have_count(4)
    expect(requests_in(page)).to_have_count(3)
    for key in ("Escape", "j", "End", "Home", "ArrowDown"):
        page.keyboard.press(key)
    target = page.locator(":focus").inner_text()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(target)
    expect(rows.nth(1)).to_contain_text(target)
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_have_text(target)

    light = page.evaluate("getComputedStyle(document.body).color")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("color", light)
    page.keyboard.press("4")
    expect(page.get_by_role("link", name="job")).to_be_visible()
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Revoke")).to_be_visible()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    assert json.loads(gateway.shell("tollkeep sandbox show job --json").stdout)["state"] == "paused"


def assert_only_text(page):
    assert page.locator("main img, main script, dialog img, dialog script").count() == 0
    assert not set(page.locator("body").text_content()) & set("\x1b\x07\u202e")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a3_markup_and_terminal_escapes_stay_text(page, gateway):
    rule = {"host": "api.example.com", "path": "/odd", "query": {"q": MARKUP + "\u202e"}}
    gateway.write("grant.yaml", f"{GRANT}  - {json.dumps(rule)}\n# {MARKUP}\n")
    inside = create(gateway, "job", task=MARKUP)
    for method in (MARKUP, MARKUP + ESCAPES):
        gateway.write("call.json", json.dumps({"jsonrpc": "2.0", "id": 1, "method": method}))
        inside(f"{CURL} --json @call.json https://api.example.com/rpc")
    for path in ("/<script>alert(1)</script>", "/%3Cb%3E%1b[31m", "/\u202e" + "long" * 400, "/*"):
        inside(f"{CURL} --http1.1 --request-target '{path}' https://api.example.com/")
    sign_in(page, gateway)
    expect(region(page, "Requests")).to_contain_text("6 denied")
    page.get_by_role("radio", name="Denied").check()
    rows = region(page, "Live feed").locator("tbody tr")
    expect(rows).to_have_count(6)
    expect(rows.first).to_contain_text("api.example.com/*")
    expect(rows.last).to_contain_text(re.compile(r"(<|\\x3c)img src=x onerror"))
    for row in rows.all():
        row.click()
        drawer = page.get_by_role("dialog")
        expect(drawer).to_contain_text(r"\x3cimg src=x onerror=alert(1)\x3e")
        expect(drawer).not_to_contain_text("To allow it")
        assert_only_text(page)
        page.keyboard.press("Escape")

    go(page, "Sandboxes")
    page.get_by_role("row").filter(has_text=MARKUP).click()
    expect(region(page, "Grant")).to_contain_text("query q is")
    expect(region(page, "Grant")).to_contain_text(f"# {MARKUP}")
    assert_only_text(page)
    # Even a mistake in the page could not make markup of a string.
    assert (
        page.evaluate("(() => { try { document.body.innerHTML = '<b>' } catch { return 'refused' } })()") == "refused"
    )


@contextlib.contextmanager
def running(tollkeep, script):
    """`run --console` around a script that ends when its input does. It has started once it prints a line."""
    flags = ["--console", "7070", "--allow", "api.example.com/issues/**", "--secret", "API_TOKEN@api.example.com"]
    command, env = ["tollkeep", "run", *flags, "--", "sh", "-c", script], tollkeep.env | {"API_TOKEN": TOKEN}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tollkeep.work, env=env, **pipes) as run:
        run.stdout.readline()
        yield run


def test_under_run_it_shows_the_last_request_and_then_that_the_run_is_over(page, tollkeep, upstream):
    upstream.serve("api.example.com")
    with running(tollkeep, f"echo; cat; {CURL} {WITH_TOKEN} https://api.example.com/issues/last") as run:
        sign_in(page, tollkeep)
        expect(page.get_by_text("No host has been asked for")).to_be_visible()
        assert run.communicate(timeout=PATIENCE)[0] == "200"
    expect(page.get_by_role("status")).to_contain_text("The gateway has stopped")
    requests_in(page).filter(has_text="/issues/last").click()
    expect(page.get_by_role("dialog", name="Allowed")).to_contain_text("API_TOKEN")


def test_a_person_decides_what_is_held_and_what_is_proposed(page, gateway, upstream):
    inside = create(gateway, "job")
    sign_in(page, gateway)
    go(page, "Approvals")
    expect(page.get_by_text("Nothing to decide")).to_be_visible()
    item, waiting = region(page, "The chosen item"), region(page, "Waiting").get_by_role("link")
    gateway.write("body.txt", f"ship {MARKUP}{ESCAPES}")
    with ThreadPoolExecutor() as pool:
        for button, answer, sent in [("Deny", "not on a Friday", 0), ("Approve", "credential", 1)]:
            reply = pool.submit(
                inside, "curl -s --data-binary @body.txt -H 'content-type: text/plain' https://api.example.com/deploy"
            )
            expect(page).to_have_title(re.compile(r"^\(1\)"))
            if sent:
                expect(item).to_contain_text("Denied by operator")
            waiting.click()
            expect(item).to_contain_text("onerror=alert(1)")
            assert_only_text(page)
            assert_accessible(page)
            assert upstream.requests == []
            item.get_by_label("Reason").fill("not on a Friday")
            item.get_by_role("button", name=button).click()
            assert answer in reply.result(PATIENCE)
            assert len(upstream.requests) == sent
            expect(waiting).to_have_count(0)
            expect(page).to_have_title("Approvals · Tollkeep")

    rule = {"host": "api.example.com", "methods": ["GET"], "path": "/labels"}
    gateway.write("proposal.json", json.dumps({"rule": rule, "reason": MARKUP}))
    assert inside(f"{CURL} https://api.example.com/labels") == "403"
    inside("curl -sf --json @proposal.json http://tollkeep.internal/proposals")
    waiting.click()
    expect(item).to_contain_text(re.compile("It would allow.*api.example.com/labels", re.DOTALL))
    assert_only_text(page)
    item.get_by_role("button", name="Add the rule").click()
    expect(item).to_contain_text("Approved by operator")
    assert inside(f"{CURL} https://api.example.com/labels") == "200"
