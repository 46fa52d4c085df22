"""What users rely on, as one line for each fact, so that a break is a line that has gone."""

import json
import re
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .rust_api import public_api

ROOT = Path(__file__).parents[3]
SNAPSHOT = ROOT / "conformance/compatibility/interface.txt"
WORKSPACE = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
OFFERED, INTERNAL = (WORKSPACE["metadata"]["libraries"][kind] for kind in ("offered", "internal"))
Schema = dict[str, Any]


def recorded() -> set[str]:
    return set(SNAPSHOT.read_text().splitlines())


def current(binary: Path) -> set[str]:
    """Asks the binary, and reads the source for what that cannot tell."""

    def ask(*arguments: str) -> str:
        return subprocess.run([binary, *arguments], env={}, check=True, stdout=subprocess.PIPE, text=True).stdout

    lines: set[str] = set()
    everywhere = set(_arguments(ask("-h")))
    commands: list[list[str]] = [[]]
    for command in commands:
        text, name = ask(*command, "-h"), " ".join(["command tollkeep", *command])
        own = set(_arguments(text)) - (everywhere if command else set())
        lines.update([name, *(f"{name}: {fact}" for fact in own)])
        commands += [[*command, inner] for inner in _subcommands(text)]

    for kind in ("grant", "config"):
        schema = json.loads(ask("schema", kind))
        lines.update(_keys(f"key {kind} $", schema))
        for name, definition in schema["$defs"].items():
            lines.update(_keys(f"key {kind} {name}", definition))
    lines.update(_routes(json.loads(ask("schema", "admin"))))
    lines.update(_presets(ask("presets")))

    codes = (ROOT / "matchers/src/denial.rs").read_text().split("pub fn code(")[1].split("\n    }\n")[0]
    lines.update(f"denial {code}" for code in re.findall(r'"(\w+)"', codes))
    promises = re.findall(r"^\| ([A-Z]\d+) \|", (ROOT / "docs/guarantees.md").read_text(), re.MULTILINE)
    lines.update(f"guarantee {promise}" for promise in promises)
    for library in OFFERED:
        lines.update(f"rust {library}: {line}" for line in public_api(ROOT / library / "src"))
    return lines


def _subcommands(text: str) -> list[str]:
    section = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    return [name for name in re.findall(r"^  (\S+)", section, re.MULTILINE) if name != "help"]


def _arguments(text: str) -> Iterator[str]:
    """Help's wording is left out, and so are the names that it gives to values."""
    usage = text.partition("Usage: ")[2].partition("\n")[0]
    yield from (f"{flag} is required" for flag in re.findall(r" (--[\w-]+)", usage))
    position = 0
    entry = r"^ {2,6}(?:(-\w), )?(--[\w-]+)?(\.\.\.)? ?([<\[]\S+)?(.*(?:\n {7,}.*)*)"
    for short, flag, _, value, about in re.findall(entry, text, re.MULTILINE):
        if not flag and not value:
            continue
        position += not flag
        name = flag or f"argument {position}"
        shape = {"": "takes no value", "<": "needs a value", "[": "may have a value"}[value[:1]]
        yield f"{name} {shape}" + (", or several" if value.endswith("...") else "")
        if short:
            yield f"{name} is also {short}"
        yield from (f"{name} reads ${variable}" for variable in re.findall(r"\[env: (\w+)", about))
        yield from (f"{name} defaults to {default}" for default in re.findall(r"\[default: ([^\s\]]+)\]", about))
        for choices in re.findall(r"\[possible values: (.*?)\]", about):
            yield from (f"{name} takes {choice}" for choice in choices.split(", "))


def _keys(path: str, schema: Schema | bool) -> Iterator[str]:
    """The types, choices and required keys of a JSON Schema. A list of values has the path of one, and `[]`."""
    if isinstance(schema, bool):
        return
    types = schema.get("type", [])
    kinds = [types] if isinstance(types, str) else list(types)
    kinds += [schema["$ref"].rpartition("/")[2]] if "$ref" in schema else []
    # Text may be written as any scalar, which says nothing about the key.
    yield from (f"{path} is {kind}" for kind in (["string"] if kinds == ["string", "number", "boolean"] else kinds))
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    yield from (f"{path} takes {json.dumps(choice)}" for choice in choices)
    yield from (f"{path}.{key} is required" for key in schema.get("required", []))
    for key, inner in schema.get("properties", {}).items():
        yield from list(_keys(f"{path}.{key}", inner)) or [f"{path}.{key} is anything"]
    yield from _keys(f"{path}.*", schema.get("additionalProperties", False))
    yield from _keys(f"{path}[]", schema.get("items", False))
    for inner in (*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])):
        yield from _keys(path, inner)


def _routes(document: Schema) -> Iterator[str]:
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"route {path} {method.upper()}:"
            for parameter in operation.get("parameters", []):
                name = f"{route} {parameter['in']} {parameter['name']}"
                yield from _keys(name, parameter["schema"])
                yield from [f"{name} is required"] if parameter.get("required") else []
            for part, message in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                yield from [f"{route} answers {part}"] if part != "body" else []
                for content in message.get("content", {}).values():
                    yield from _keys(f"{route} {part}", content.get("schema", False))
    for name, schema in document["components"]["schemas"].items():
        yield from _keys(f"key admin {name}", schema)


def _presets(text: str) -> Iterator[str]:
    for name, parameters in re.findall(r"^([\w-]+): .*((?:\n  .*)*)", text, re.MULTILINE):
        yield f"preset {name}"
        yield from (f"preset {name}: {each}" for each in re.findall(r"^  (\w+ \(.*?\))", parameters, re.MULTILINE))
