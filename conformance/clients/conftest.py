"""Fixtures. A test asks for `upstream`, to play some hosts, and for `tollkeep`, to run a client against them."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.network import Network  # noqa: E402
from harness.tollkeep import Tollkeep  # noqa: E402
from harness.upstream import Upstream  # noqa: E402


@pytest.fixture(scope="session")
def scratch() -> Iterator[Path]:
    """A folder that every user can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory(prefix="tollkeep-clients-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        yield folder


@pytest.fixture(scope="session")
def public_bin(scratch: Path) -> Path:
    """A folder of programs that every user can run, with the binary under test in it."""
    folder = scratch / "bin"
    folder.mkdir(mode=0o755)
    shutil.copy(os.environ["TOLLKEEP_BIN"], folder / "tollkeep")
    return folder


@pytest.fixture(scope="session", autouse=True)
def network(scratch: Path) -> Network:
    return Network(scratch)


@pytest.fixture(scope="session")
def running_upstream(network: Network) -> Upstream:
    return Upstream(network)


@pytest.fixture
def upstream(running_upstream: Upstream) -> Upstream:
    running_upstream.reset()
    return running_upstream


@pytest.fixture
def tollkeep(scratch: Path, public_bin: Path) -> Iterator[Tollkeep]:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        yield Tollkeep(public_bin, Path(name))
