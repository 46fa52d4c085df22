"""The public items of a crate, read from its source, since rustdoc's JSON needs a nightly compiler and a build.

It rests on `unreachable_pub`, which the workspace denies: an item with a bare `pub` is one that other crates can reach.
It does not see auto traits such as `Send`, what a macro writes, or a change of what an imported name stands for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | b?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])' | '?\w+ | -> | :: | \S""",
    re.DOTALL | re.VERBOSE,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
TYPES = ("struct", "enum", "trait", "type", "union")


@dataclass
class Group:
    """What is between a pair of brackets."""

    opener: str
    tokens: "list[str | Group]"


Tokens = list[str | Group]


@dataclass
class Item:
    attributes: list[str]
    is_public: bool
    head: Tokens
    body: Tokens

    @property
    def kind(self) -> str:
        kinds = [token for token in self.head[:4] if token in (*TYPES, "fn", "impl", "mod", "use")]
        return str(kinds[0]) if kinds else "const"

    @property
    def name(self) -> str:
        return str(self.head[self.head.index(self.kind) + 1])


def public_api(source: Path) -> set[str]:
    """One line for each name that the crate exports, and each signature, field, variant and implemented trait."""
    return {line for _, lines in _public_lines(source) for line in lines}


def exposed(source: Path, crates: list[str]) -> set[str]:
    """The re-exports from `crates`, and the public lines that name what their module imports from one."""
    found: set[str] = set()
    for items, lines in _public_lines(source):
        uses = [item for item in items if item.kind == "use" and not set(crates).isdisjoint(_words(_text(item.head)))]
        names = {*crates, *(name for item in uses for name in _names(item))}
        found.update(_text(item.head) for item in uses if item.is_public)
        found.update(line for line in lines if not names.isdisjoint(_words(line)))
    return found


def _words(text: str) -> list[str]:
    """Without those that follow `::`, which no import stands for."""
    return re.findall(r"(?<!::)\b\w+", text)


def _public_lines(source: Path) -> Iterator[tuple[list[Item], set[str]]]:
    """Each module's items, and the lines that it adds."""
    modules = list(_modules(source, _parse((source / "lib.rs").read_text()), []))
    public = {item.name for _, items in modules for item in items if item.is_public and item.kind in TYPES}
    for path, items in modules:
        private = {item.name for item in items if not item.is_public and item.kind in TYPES}
        lines: set[str] = set()
        for item in items:
            if item.kind == "impl":
                lines.update(_implementation(item, public - private))
            elif item.is_public:
                lines.update(_definition(item))
                if path is not None:
                    lines.update("exports " + "::".join([*path, name]) for name in _names(item))
        yield items, lines


def _modules(folder: Path, tokens: Tokens, path: list[str] | None) -> Iterator[tuple[list[str] | None, list[Item]]]:
    """Each module's items, with its path if that is public."""
    items = list(_items(tokens))
    yield path, items
    for item in (item for item in items if item.kind == "mod"):
        files = [file for file in (folder / f"{item.name}.rs", folder / item.name / "mod.rs") if file.exists()]
        inner = item.body or _parse(files[0].read_text())
        yield from _modules(
            folder / item.name, inner, [*path, item.name] if item.is_public and path is not None else None
        )


def _definition(item: Item) -> Iterator[str]:
    if item.kind in ("mod", "use"):
        return
    if item.kind not in TYPES:
        yield _signature(item)
        return
    head, fields = item.head, _split(item.body)
    if item.kind == "struct" and isinstance(last := head[-1], Group):
        head, fields = head[:-1], _split(last.tokens)
    title = f"{item.kind} {item.name}"
    yield ("non_exhaustive " if "non_exhaustive" in item.attributes else "") + _text(head)
    for attribute in item.attributes:
        if attribute.startswith("derive"):
            yield from (f"impl {name} for {item.name}" for name in re.findall(r"(\w+)[,)]", attribute))
    if item.kind == "trait":
        yield from (f"{title}: {_signature(member)}" for member in _items(item.body))
        return
    for number, field in enumerate(fields):
        _, is_public, rest = _prefix(field)
        if is_public or item.kind == "enum":
            yield f"{title}: {'' if item.body else f'{number}: '}{_text(rest)}"


def _implementation(item: Item, public: set[str]) -> Iterator[str]:
    title = _text(item.head)
    subject = re.match(r"&?(?:\w+::)*(\w*)", re.sub(r"^impl(<.*?>)? (.* for )?", "", title))
    if " for " not in title:
        yield from (f"{title}: {_signature(member)}" for member in _items(item.body) if member.is_public)
    elif subject and subject[1] in public:
        # Without paths, so that it reads the same as a derived one, however the trait is imported.
        yield re.sub(r"\w+::", "", title)


def _signature(item: Item) -> str:
    """Without a constant's value or the parameters' names, on which no caller depends."""
    if item.kind != "fn":
        return _text(item.head[: item.head.index("=")] if "=" in item.head else item.head)
    head, depth = list(item.head), 0
    for index, token in enumerate(head):
        depth += (token == "<") - (token == ">")
        if isinstance(token, Group) and depth == 0:
            types = [part[part.index(":") + 1 :] if ":" in part else part for part in _split(token.tokens)]
            head[index] = Group("(", [", ".join(_text(part).removeprefix("mut ") for part in types)])
            break
    return _text(head)


def _names(item: Item) -> list[str]:
    if item.kind == "use":
        return re.findall(r"(\w+|\*)(?=[,}]|$)", _text(item.head).replace(" }", "}"))
    return [item.name if item.kind != "const" else str(item.head[1])]


def _items(tokens: Tokens) -> Iterator[Item]:
    pending: Tokens = []
    for token in tokens:
        body = token.tokens if isinstance(token, Group) and token.opener == "{" else None
        if token != ";" and (body is None or "use" in pending):
            pending.append(token)
            continue
        attributes, is_public, head = _prefix(pending)
        if head and {"cfg(test)", "cfg(fuzzing)"}.isdisjoint(attributes):
            yield Item(attributes, is_public, head, body or [])
        pending = []


def _prefix(tokens: Tokens) -> tuple[list[str], bool, Tokens]:
    """The attributes, whether a bare `pub` follows them, and the rest."""
    attributes = []
    while tokens[:1] == ["#"]:
        attribute, *tokens = tokens[2:] if tokens[1] == "!" else tokens[1:]
        attributes.append(_text([attribute])[1:-1])
    if tokens[:1] != ["pub"]:
        return attributes, False, tokens
    is_restricted = re.match(r"\((crate|super|self|in )", _text(tokens[1:2])) is not None
    return attributes, not is_restricted, tokens[1 + is_restricted :]


def _split(tokens: Tokens) -> list[Tokens]:
    """At the commas outside angle brackets."""
    parts: list[Tokens] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "<") - (token == ">")
        if token == "," and depth <= 0:
            parts.append([])
        else:
            parts[-1].append(token)
    return [part for part in parts if part]


def _text(tokens: Tokens) -> str:
    """Spaced the same however the source was wrapped."""
    words = []
    for token in tokens:
        if isinstance(token, Group):
            inner = ", ".join(_text(_prefix(part)[2]) for part in _split(token.tokens))
            words.append(token.opener + inner + CLOSERS[token.opener])
        else:
            words.append(token)
    text = re.sub(r" (?=[,;:<>])|(?<=[<&?]) |(?<=::) |(?<=[\w>]) (?=\()", "", " ".join(words))
    return text.replace(",>", ">").removesuffix(",")


def _parse(source: str) -> Tokens:
    stack: list[Tokens] = [[]]
    for match in TOKEN.finditer(source):
        token = match[0]
        if token in CLOSERS:
            group = Group(token, [])
            stack[-1].append(group)
            stack.append(group.tokens)
        elif token in CLOSERS.values():
            stack.pop()
        elif not token.startswith(("//", "/*")):
            stack[-1].append(token)
    return stack[0]
