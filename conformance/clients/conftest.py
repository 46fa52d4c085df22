"""Fixtures. A test asks for `upstream`, to play some hosts, and for `tollkeep`, to run a client against them.

On Kubernetes it asks for `team`, a namespace on a real node where the chart is installed, or for `chart` or `cluster`.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.chart import TEAMS, Chart, Team  # noqa: E402
from harness.cluster import Cluster, RefusedError  # noqa: E402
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
        user = Tollkeep(public_bin, Path(name))
        yield user
        user.search_files()


@pytest.fixture(scope="session")
def cluster(scratch: Path, network: Network) -> Iterator[Cluster]:
    (scratch / "node").mkdir()
    cluster = Cluster(scratch / "node")
    try:
        cluster.start()
        yield cluster
        cluster.search_last()
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def chart(cluster: Cluster) -> Chart:
    """As the last test left it. `install` makes sure of its values."""
    return Chart(cluster)


@pytest.fixture
def team(chart: Chart, request: pytest.FixtureRequest) -> Iterator[Team]:
    """The namespace team-a, with no pod or grant. The mark `values` changes what the chart is installed with."""
    mark = request.node.get_closest_marker("values")
    chart.install(mark.args[0] if mark else None)
    team = Team(chart.cluster, TEAMS[0])
    yield team
    team.clear()


@pytest.fixture
def other_team(team: Team) -> Iterator[Team]:
    other = Team(team.cluster, TEAMS[1])
    yield other
    other.clear()


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The node starts last, so that it slows no other test. Tests with the same values run together."""

    def place(item: pytest.Item) -> tuple[bool, str]:
        mark = item.get_closest_marker("values")
        return "cluster" in getattr(item, "fixturenames", []), repr(mark.args) if mark else ""

    items.sort(key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and cluster:
        with contextlib.suppress(RefusedError):
            report.sections.append(("The cluster", cluster.describe()))
    return report
