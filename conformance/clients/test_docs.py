"""Holds the manual's links to the tree, and its commands and flags to the binary."""

import functools
import os
import re
import subprocess

import pytest
from harness.interface import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SPAN = re.compile(r"`([^`]+)`")
QUOTED = re.compile(r"""(["']).*?\1""")
# What a checkpoint's signature covers. It only looks like a command.
SIGNED = "tollkeep audit checkpoint 1"
each_page = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


def links_in(text):
    """Those that stay in the tree."""
    prose = SPAN.sub("code", BLOCK.sub("", text))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors_in(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def calls_in(text):
    """The words after each `tollkeep` that starts a command, up to the command that it runs or feeds."""
    scripts = [script.replace("\\\n", " ") for language, script in BLOCK.findall(text) if language == "sh"]
    spans = [span.replace("\n", " ") for span in SPAN.findall(BLOCK.sub("", text))]
    code = QUOTED.sub("TEXT", "\n".join(scripts + spans).replace(SIGNED, "TEXT"))
    start = r"(?:^|[|&;(]|\bsudo |\b[A-Z_]+=\S* ) *tollkeep "
    return [call.split(" -- ")[0].split() for call in re.findall(start + r"([^|&;#)\n]*)", code, re.MULTILINE)]


@functools.cache
def help_of(*command):
    """`None` if there is no such command."""
    asked = subprocess.run([os.environ["TOLLKEEP_BIN"], "help", *command], env={}, capture_output=True, text=True)
    return asked.stdout if asked.returncode == 0 else None


def unknown_in(words):
    command = []
    for word in words:
        if "\nCommands:\n" not in help_of(*command) or not re.fullmatch(r"[a-z][a-z-]*", word):
            break
        command.append(word)
        if help_of(*command) is None:
            return [word]
    flags = [word.strip("[].").split("=")[0] for word in words if re.match(r"\[?--?[a-zA-Z]", word)]
    return [flag for flag in flags if not re.search(rf"^ +(-\w, )?{flag}(?![\w-])", help_of(*command), re.MULTILINE)]


@each_page
def test_every_link_leads_somewhere(page):
    for link in links_in(page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), f"{link} names no file."
        assert not anchor or anchor in anchors_in(target.read_text()), f"{link} names no heading."


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_in((ROOT / "README.md").read_text())}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= linked


@each_page
def test_every_command_and_flag_exists(page):
    for words in calls_in(page.read_text()):
        assert unknown_in(words) == [], " ".join(["tollkeep", *words])


def test_a_wrong_link_command_or_flag_is_seen():
    page = "# `run --observe`\n[a](b.md#c) `tollkeep audit tale`\n```sh\n# No\ntollkeep run \\\n --alow x -- ls -l\n```"
    assert (links_in(page), anchors_in(page)) == (["b.md#c"], {"run---observe"})
    assert [unknown_in(words) for words in calls_in(page)] == [["--alow"], ["tale"]]
