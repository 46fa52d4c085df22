"""Builds every mutant into one scratch copy of the tree, each behind a switch that is read at run time."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from catalogue import MUTATED, Function, Mutant
from state import State

# The folders whose tests are run. Each has one test program.
SUITES = (*MUTATED, "conformance")
# Where in the run's folder a test finds which mutant is active, and keeps its files.
SHOWN = "tmp"

# A mutant's name, and the bytes that its body takes in a woven file.
Place = tuple[str, range]


def can_weave(mutant: Mutant) -> bool:
    function = mutant.function
    if not function or function.is_const:
        return False
    return "impl " not in function.returns or item_of(function) is not None


def item_of(function: Function) -> str | None:
    found = re.match(r"-> impl Iterator<Item =(.*?)>( ?\+.*)?$", function.returns)
    return found[1] if found else None


def build(root: Path, mutants: list[Mutant], state: State) -> dict[str, Path]:
    """Drops the mutants that rustc rejects until the rest build. Returns the program of each suite."""
    command = [
        "cargo",
        "build",
        "--locked",
        "--workspace",
        "--bins",
        "--tests",
        "--keep-going",
        "--message-format=json",
    ]
    env = os.environ | {"MUTANTS_FOLDER": str(state.folder / SHOWN), "CARGO_TARGET_DIR": str(state.folder / "target")}
    env |= {"CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_PROFILE_TEST_DEBUG": "0"}
    while True:
        places = write_tree(root, mutants, state)
        done = subprocess.run(command, cwd=state.folder / "tree", env=env, stdout=subprocess.PIPE, check=False)
        lines = [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode == 0:
            tests = (line for line in lines if line.get("executable") and line["profile"]["test"])
            programs = {Path(line["manifest_path"]).parent.name: Path(line["executable"]) for line in tests}
            return {suite: programs[suite] for suite in SUITES}
        errors = [line["message"] for line in lines if "message" in line and line["message"]["level"] == "error"]
        rejected = {name: error["message"] for error in errors for name in blamed(error["spans"], places)}
        if not rejected:
            raise SystemExit("".join(error["rendered"] for error in errors) + "No mutant is to blame for this.")
        print(f"rustc rejects {len(rejected)} mutants")
        state.unviable |= rejected
        state.save()


def blamed(spans: list[Any], places: dict[str, list[Place]]) -> Iterator[str]:
    for span in (span for span in spans if span["is_primary"]):
        while span["expansion"]:
            span = span["expansion"]["span"]
        yield from (name for name, place in places.get(span["file_name"], []) if span["byte_start"] in place)


def write_tree(root: Path, mutants: list[Mutant], state: State) -> dict[str, list[Place]]:
    listing = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=root, text=True)
    files = {name: (root / name).read_bytes() for name in listing.splitlines() if (root / name).is_file()}
    chosen: dict[str, dict[Function, list[tuple[int, Mutant]]]] = defaultdict(lambda: defaultdict(list))
    for number, mutant in enumerate(mutants):
        if mutant.function and can_weave(mutant) and mutant.name not in state.unviable:
            chosen[mutant.file][mutant.function].append((number, mutant))
    places = {}
    for file, functions in chosen.items():
        files[file], places[file] = weave(files[file].decode(), functions)
    for crate in MUTATED:
        files[f"{crate}/src/switch.rs"] = Path(__file__).with_name("switch.rs").read_bytes()
        files[f"{crate}/src/lib.rs"] = b"#![allow(warnings)]\n" + files[f"{crate}/src/lib.rs"] + b"mod switch;\n"
    # Two large test programs that are not run need not be built.
    files["kubernetes/Cargo.toml"] += b"\n[lib]\ntest = false\n"
    files["cli/Cargo.toml"] += b'\n[[bin]]\nname = "tollkeep"\npath = "src/main.rs"\ntest = false\n'
    tree = state.folder / "tree"
    for path in list(tree.rglob("*.rs")):
        if str(path.relative_to(tree)) not in files:
            path.unlink()
    for name, content in files.items():
        path = tree / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return places


def weave(source: str, functions: dict[Function, list[tuple[int, Mutant]]]) -> tuple[bytes, list[Place]]:
    """Puts the mutated bodies of each function ahead of its own."""
    insertions: list[tuple[int, str, str | None]] = []
    for function, mutants in functions.items():
        opening = "\nstatic IS_NOTED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);"
        opening += f"\nlet active_mutant = crate::switch::active({json.dumps(function.name)}, &IS_NOTED);\n"
        insertions.append((function.start, opening, None))
        for number, mutant in mutants:
            branch = f"if active_mutant == {number} {{ return {{ {mutant.body} }}; }}\n"
            if item := item_of(function):
                items = f"crate::switch::yielding::<{item}, _>({{ {mutant.body} }})"
                branch = f"if active_mutant == {number} {{ crate::switch::Either::Mutant({items}) }}"
                branch += " else { crate::switch::Either::Other({\n"
                insertions.append((function.end, "}) }\n", None))
            insertions.append((function.start, branch, mutant.name))
    woven, places, copied = bytearray(), [], 0
    for at, text, name in sorted(insertions, key=lambda insertion: insertion[0]):
        woven += source[copied:at].encode()
        if name:
            places.append((name, range(len(woven), len(woven) + len(text.encode()))))
        woven += text.encode()
        copied = at
    return bytes(woven + source[copied:].encode()), places
