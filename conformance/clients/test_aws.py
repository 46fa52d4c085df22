"""AWS's clients sign with placeholders, and MinIO judges the signatures that the gateway puts in their place."""

import asyncio
import base64
import json
import os
import re
import shlex
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from harness import aws
from harness.aws import HOST, MOTO_PORT, PLAIN_PORT, SECURE_PORT, boto3
from harness.tollkeep import AWS_SECRET_KEY, TOKEN, mask
from harness.upstream import Reply

GRANT = "--grant grant.yaml"
KEYS = 'access_key_id: "env:AWS_ACCESS_KEY_ID", secret_access_key: "env:AWS_SECRET_ACCESS_KEY",'
ROLE = 'role: "arn:aws:iam::123456789012:role/agent",'
MOTO = f"http://{aws.ADDRESS}:{MOTO_PORT}"


@pytest.fixture(scope="module")
def servers(network, tmp_path_factory):
    with (
        aws.minio(network, tmp_path_factory.mktemp("secure"), secure=True),
        aws.minio(network, tmp_path_factory.mktemp("plain"), secure=False),
        aws.moto(network, tmp_path_factory.mktemp("moto")),
    ):
        yield


@pytest.fixture(autouse=True)
def _minio(servers, upstream, network, tollkeep):
    network.names |= dict.fromkeys([HOST, f"reports.{HOST}", "sts.example.com"], aws.ADDRESS)
    tollkeep.env |= aws.ENV
    write_grant(tollkeep, KEYS)


def write_grant(tollkeep, origin):
    tollkeep.write(
        "grant.yaml",
        f"""
        version: 1
        allow:
          - host: [{HOST}, "*.{HOST}"]
            port: [{SECURE_PORT}, {PLAIN_PORT}]
            scheme: [http, https]
            aws: {{service: s3, bucket: reports}}
            secret: aws
          - host: sts.example.com
            port: {MOTO_PORT}
            scheme: http
            aws: {{service: sts, action: GetCallerIdentity}}
            secret: aws
          - {{host: bedrock-runtime.us-east-1.amazonaws.com, aws: {{service: bedrock}}, secret: aws}}
        secrets:
          aws:
            aws: {{{origin} endpoints: {{{HOST}: s3, "*.{HOST}": s3, sts.example.com: sts}}}}
            hosts: ["**.example.com", "**.amazonaws.com"]
            plain_http: allow
        """,
    )


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_boto3_puts_gets_and_presigns(tollkeep, style):
    program = f"""
import gzip, os, requests
from botocore.config import Config
s3 = boto3.client("s3", config=Config(s3={{"addressing_style": "{style}"}}, signature_version="s3v4"))
body = os.urandom(100_000)
keys = ["plain", "a b+c/é.txt", "100%/%2F", "q?x=1&y#z", "(~!*'$,;=@:)"]
for key in keys:
    s3.put_object(Bucket="reports", Key=key, Body=body, Metadata={{"note": "two  blanks"}})
    assert s3.get_object(Bucket="reports", Key=key, ChecksumMode="ENABLED")["Body"].read() == body
    url = s3.generate_presigned_url("get_object", {{"Bucket": "reports", "Key": key}})
    assert requests.get(url).content == body
assert [found["Key"] for found in s3.list_objects_v2(Bucket="reports", Prefix="a b+")["Contents"]] == [keys[1]]
assert s3.get_object(Bucket="reports", Key="plain", Range="bytes=10-19")["Body"].read() == body[10:20]

packed = gzip.compress(b"text" * 1000)
s3.put_object(Bucket="reports", Key="packed", Body=packed, ContentEncoding="gzip")
assert s3.get_object(Bucket="reports", Key="packed")["Body"].read() == packed

url = s3.generate_presigned_url("put_object", {{"Bucket": "reports", "Key": "by-url"}})
requests.put(url, data=b"presigned").raise_for_status()
s3.copy_object(Bucket="reports", Key="copy", CopySource="reports/by-url")
assert s3.get_object(Bucket="reports", Key="copy")["Body"].read() == b"presigned"
deleted = s3.delete_objects(Bucket="reports", Delete={{"Objects": [{{"Key": key}} for key in keys]}})
assert len(deleted["Deleted"]) == len(keys)
print(boto3.Session().get_credentials().access_key)
"""
    key_id = tollkeep.run(GRANT, boto3(program)).stdout.strip()
    assert key_id.startswith("AKIA")
    assert key_id != aws.KEY_ID


def test_the_cli_copies_in_parts_and_ranges_and_presigns(tollkeep):
    (tollkeep.work / "large").write_bytes(os.urandom(9 << 20))
    tollkeep.run(
        GRANT,
        """aws s3 cp --no-progress large s3://reports/large
        aws s3 cp --no-progress s3://reports/large back
        cmp large back
        curl -sS --fail-with-body -o fetched "$(aws s3 presign --region eu-central-1 s3://reports/large)"
        cmp large fetched""",
    )


def test_the_cli_prints_why_a_bucket_is_refused(tollkeep):
    output = tollkeep.run(GRANT, "aws s3api list-objects-v2 --bucket payroll 2>&1", status=255)
    assert "when calling the ListObjectsV2 operation" in output.stdout
    assert "payroll" in output.stdout
    assert "Tollkeep" in output.stdout


@pytest.mark.parametrize(
    ("option", "form"), [("", "AWS4-HMAC-SHA256-PAYLOAD"), ("--checksum crc32c", "UNSIGNED-PAYLOAD-TRAILER")]
)
def test_mc_uploads_in_chunks(tollkeep, option, form):
    """Like AWS's own SDKs, it signs them only without TLS."""
    (tollkeep.work / "file").write_bytes(os.urandom(300_000))
    output = tollkeep.run(
        GRANT,
        f"""export MC_HOST_s3=http://$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY@{HOST}:{PLAIN_PORT}
        mc --debug cp {option} file s3/reports/chunked
        mc cat s3/reports/chunked | cmp - file""",
    )
    assert f"STREAMING-{form}" in output.stderr.split()


@pytest.mark.parametrize("has_trailer", [False, True])
def test_signed_chunks_over_tls(tollkeep, has_trailer):
    pieces = ["a" * 65536, "b" * 100, ""]
    framed = "".join(f"{len(data):x};chunk-signature={'0' * 64}\r\n{data}\r\n" for data in pieces)
    form = "-H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD'"
    if has_trailer:
        checksum = base64.b64encode(zlib.crc32("".join(pieces).encode()).to_bytes(4)).decode()
        framed = f"{framed[:-2]}x-amz-checksum-crc32:{checksum}\r\nx-amz-trailer-signature:{'0' * 64}\r\n\r\n"
        form = form.replace("PAYLOAD", "PAYLOAD-TRAILER") + " -H 'x-amz-trailer: x-amz-checksum-crc32'"
    tollkeep.write("framed", framed)
    curl = 'curl -sS --fail-with-body --aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
    output = tollkeep.run(
        GRANT,
        f"""{curl} {form} -H 'content-encoding: aws-chunked' \
            -H 'x-amz-decoded-content-length: 65636' -T framed $AWS_ENDPOINT_URL/reports/framed
        {curl} $AWS_ENDPOINT_URL/reports/framed""",
    )
    assert output.stdout == "".join(pieces)


def test_a_role_signs_with_its_token_and_its_session_policy_holds(tollkeep):
    statement = "{Effect: Allow, Action: [s3:PutObject], Resource: ['arn:aws:s3:::reports/out/*']}"
    write_grant(tollkeep, f"{KEYS} {ROLE} policy: {{Version: 2012-10-17, Statement: [{statement}]}},")
    program = """
s3 = boto3.client("s3")
s3.put_object(Bucket="reports", Key="out/a", Body=b"a")
try:
    s3.put_object(Bucket="reports", Key="elsewhere", Body=b"a")
except s3.exceptions.ClientError as error:
    print(error.response["Error"]["Message"])
"""
    assert tollkeep.run(GRANT, boto3(program)).stdout == "Access Denied.\n"


@pytest.mark.parametrize("port", [PLAIN_PORT, MOTO_PORT], ids=["minio", "moto"])
def test_boto3_signs_with_captured_keys(tollkeep, port):
    """Only the real session has the policy in MinIO, and the name in moto."""
    tollkeep.write(
        "grant.yaml",
        f"""
        version: 1
        allow:
          - {{host: {HOST}, port: {PLAIN_PORT}, scheme: http, aws: {{service: s3, bucket: reports}}, secret: aws}}
          - host: sts.example.com
            port: {port}
            scheme: http
            aws: {{service: sts, action: [AssumeRole, GetCallerIdentity]}}
            secret: aws
            capture: {{hosts: "*.example.com"}}
        secrets:
          aws:
            aws: {{{KEYS} endpoints: {{{HOST}: s3, sts.example.com: sts}}}}
            hosts: ["*.example.com"]
            plain_http: allow
        """,
    )
    statement = {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::reports/out/*"]}
    program = f"""
import requests
from botocore.config import Config
sts = "http://sts.example.com:{port}"
keys = boto3.client("sts", endpoint_url=sts).assume_role(
    RoleArn="arn:aws:iam::123456789012:role/agent", RoleSessionName="inner",
    Policy={json.dumps({"Version": "2012-10-17", "Statement": [statement]})!r},
)["Credentials"]
assert keys["SecretAccessKey"].startswith("tollkeep") and keys["SessionToken"].startswith("tollkeep")
session = boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
if {port == MOTO_PORT}:
    print(session.client("sts", endpoint_url=sts).get_caller_identity()["Arn"])
else:
    s3 = session.client("s3", endpoint_url="http://{HOST}:{PLAIN_PORT}", config=Config(signature_version="s3v4"))
    s3.put_object(Bucket="reports", Key="out/captured", Body=b"kept")
    url = s3.generate_presigned_url("get_object", {{"Bucket": "reports", "Key": "out/captured"}})
    assert requests.get(url).content == b"kept"
    try:
        s3.put_object(Bucket="reports", Key="elsewhere", Body=b"a")
    except s3.exceptions.ClientError as error:
        print(error.response["Error"]["Message"])
"""
    wanted = "arn:aws:sts::123456789012:assumed-role/agent/inner" if port == MOTO_PORT else "Access Denied."
    assert tollkeep.run(GRANT, boto3(program)).stdout == f"{wanted}\n"


def test_the_default_chain_assumes_a_role_named_after_the_sandbox(tollkeep):
    write_grant(tollkeep, f"{ROLE} external_id: ticket-7,")
    tollkeep.env |= {"AWS_ENDPOINT_URL": MOTO, "AWS_SESSION_TOKEN": "the-hosts-own-token"}
    program = f'print(boto3.client("sts", endpoint_url="http://sts.example.com:{MOTO_PORT}").get_caller_identity())'
    output = tollkeep.run(GRANT, f'test -z "${{AWS_SESSION_TOKEN:-}}"; {boto3(program)}')
    assert ":assumed-role/agent/tollkeep-run-" in output.stdout


def test_the_default_chain_reads_a_profile_that_the_sandbox_cannot(tollkeep, tmp_path):
    profile = tmp_path / "credentials"
    profile.write_text(f"[work]\naws_access_key_id = {aws.KEY_ID}\naws_secret_access_key = {AWS_SECRET_KEY}\n")
    del tollkeep.env["AWS_ACCESS_KEY_ID"], tollkeep.env["AWS_SECRET_ACCESS_KEY"]
    tollkeep.env |= {"AWS_PROFILE": "work", "AWS_SHARED_CREDENTIALS_FILE": str(profile)}
    write_grant(tollkeep, "")
    output = tollkeep.run(GRANT, f"env; cat {profile} || true; aws s3api head-bucket --bucket reports")
    assert "AWS_PROFILE" not in output.stdout


def test_secrets_manager_gives_a_value_and_names_a_missing_one(tollkeep, upstream):
    upstream.serve("api.example.com")
    upstream.serve("gone.example.com")
    tollkeep.env["AWS_ENDPOINT_URL"] = MOTO
    create = 'import os; boto3.client("secretsmanager").create_secret(Name="app", SecretString=os.environ["VALUE"])'
    tollkeep.shell(boto3(create), env={"VALUE": json.dumps({"token": TOKEN})})
    tollkeep.write(
        "grant.yaml",
        """
        version: 1
        allow:
          - {host: api.example.com, path: /app, secret: app}
          - {host: gone.example.com, path: /gone, secret: gone}
        secrets:
          app: {from: "aws-sm:app#token", env: APP, hosts: [api.example.com]}
          gone: {from: "aws-sm:gone#token", env: GONE, hosts: [gone.example.com]}
        """,
    )
    output = tollkeep.run(
        GRANT,
        """test -z "${AWS_SECRET_ACCESS_KEY:-}"
        curl -sS -H "Authorization: Bearer $APP" https://api.example.com/app
        curl -sS -H "Authorization: Bearer $GONE" -w '%{http_code}' https://gone.example.com/gone""",
    )
    assert upstream.credentials() == [TOKEN]
    assert mask(TOKEN) in output.stdout
    assert "no such secret" in output.stdout
    assert output.stdout.endswith("502")


def event(text):
    fields = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(text.encode()).decode()}).encode()

    def sealed(data):
        return data + struct.pack(">I", zlib.crc32(data))

    return sealed(sealed(struct.pack(">II", len(headers) + len(payload) + 16, len(headers))) + headers + payload)


def test_bedrocks_events_arrive_one_by_one_and_masked(tollkeep, upstream):
    # Their checksums end in a letter, which could begin a secret.
    texts = [text for text in map(str, range(100)) if event(text)[-1:].isalpha()][:3]

    async def events():
        for text in texts:
            yield event(text)
            while not (tollkeep.work / text).exists():
                await asyncio.sleep(0.01)
        yield event(AWS_SECRET_KEY)

    host = "bedrock-runtime.us-east-1.amazonaws.com"
    upstream.serve(host, lambda _: Reply(events(), headers={"content-type": "application/vnd.amazon.eventstream"}))
    program = f"""
bedrock = boto3.client("bedrock-runtime", endpoint_url="https://{host}")
for event in bedrock.invoke_model_with_response_stream(modelId="vendor.model-v1:0", body="{{}}")["body"]:
    text = event["chunk"]["bytes"].decode(errors="replace")
    if text.isdigit():
        open(text, "w").close()
    print(text if text.isdigit() else "other")
    assert {AWS_SECRET_KEY[:12]!r} not in text
"""
    assert tollkeep.run(GRANT, boto3(program)).stdout.split() == [*texts, "other"]
    [request] = upstream.requests
    assert f"Credential={aws.KEY_ID}/" in request.headers["authorization"]
    assert "/us-east-1/bedrock/aws4_request" in request.headers["authorization"]


def test_every_operation_that_returns_aws_keys_is_listed():
    program = """
import gzip, json, pathlib, botocore
def holds_keys(shapes, name, seen):
    shape = shapes[name]
    members = shape.get("members", {})
    inner = {part["shape"] for part in [*members.values(), shape.get("member"), shape.get("value")] if part} - seen
    seen |= inner
    return "secretaccesskey" in map(str.lower, members) or any(holds_keys(shapes, it, seen) for it in inner)
for file in pathlib.Path(botocore.__file__).parent.glob("data/*/*/service-2.json.gz"):
    text = gzip.decompress(file.read_bytes())
    if b'ecretAccessKey"' in text:
        model = json.loads(text)
        service = model["metadata"].get("signingName", model["metadata"]["endpointPrefix"])
        for name, operation in model["operations"].items():
            if "output" in operation and holds_keys(model["shapes"], operation["output"]["shape"], set()):
                print(f"{service}:{name}")
"""
    found = subprocess.run(shlex.split(boto3(program)), capture_output=True, text=True, check=True).stdout.split()
    # A test in the matchers holds this table to the list in the code.
    page = (Path(__file__).parents[2] / "docs/aws.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|(.*)", page, re.MULTILINE)
    listed = {f"{service}:{name}" for service, names in rows for name in re.findall(r"`(\w+)`", names)}
    # The first gives only the keys' ids. The second is in S3 Control, which is refused.
    assert set(found) - listed == {"lightsail:GetBucketAccessKeys", "s3:GetDataAccess"}
