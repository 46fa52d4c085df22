"""MinIO, which checks every signature, and moto, which plays STS and Secrets Manager and checks none."""

import contextlib
import os
import shlex
import shutil
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from .network import Network
from .tollkeep import AWS_SECRET_KEY, PATIENCE

ADDRESS = "11.0.0.20"
KEY_ID = "AKIAREALKEYOFTHETEST"
HOST = "minio.example.com"
SECURE_PORT, PLAIN_PORT, MOTO_PORT = 9443, 9080, 5000
BUCKETS = ["reports", "payroll"]

# No SDK may look further than these.
ENV = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": AWS_SECRET_KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"https://{HOST}:{SECURE_PORT}",
    "AWS_MAX_ATTEMPTS": "1",
}


def boto3(program: str) -> str:
    """A shell command that runs `program` with boto3 imported."""
    moto = shutil.which("moto_server")
    assert moto
    return shlex.join([str(Path(moto).with_name("python")), "-c", f"import boto3\n{program}"])


@contextlib.contextmanager
def minio(network: Network, folder: Path, *, secure: bool) -> Iterator[None]:
    for bucket in BUCKETS:
        (folder / "data" / bucket).mkdir(parents=True)
    (folder / "certs").mkdir()
    if secure:
        leaf = network.ca.issue_cert(HOST, f"*.{HOST}", ADDRESS)
        leaf.cert_chain_pems[0].write_to_path(folder / "certs/public.crt")
        leaf.private_key_pem.write_to_path(folder / "certs/private.key")
    scheme, port = ("https", SECURE_PORT) if secure else ("http", PLAIN_PORT)
    command = ["minio", "server", "--quiet", "--address", f":{port}", "--certs-dir", "certs", "data"]
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": AWS_SECRET_KEY, "MINIO_DOMAIN": HOST}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with _server(command, folder, env, f"{scheme}://{ADDRESS}:{port}/minio/health/cluster", network):
        yield


@contextlib.contextmanager
def moto(network: Network, folder: Path) -> Iterator[None]:
    command = ["moto_server", "-H", ADDRESS, "-p", str(MOTO_PORT)]
    with _server(command, folder, {}, f"http://{ADDRESS}:{MOTO_PORT}/moto-api/", network):
        yield


@contextlib.contextmanager
def _server(command: list[str], folder: Path, env: dict[str, str], health: str, network: Network) -> Iterator[None]:
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", **env}
    with subprocess.Popen(command, cwd=folder, env=env) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not _answers(health, network):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _answers(url: str, network: Network) -> bool:
    context = ssl.create_default_context(cafile=network.ca_file)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        with opener.open(url, timeout=PATIENCE):
            return True
    except urllib.error.URLError:
        return False
