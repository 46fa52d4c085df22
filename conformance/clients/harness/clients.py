"""One shell command for each HTTP library: it fetches URL with the token in API_TOKEN, and prints the body."""

import shlex
from pathlib import Path

URL = "https://api.example.com/user"

_JAVA = shlex.quote(str(Path(__file__).parent.parent / "programs/Fetch.java"))


def python(program: str) -> str:
    return f"python3 -c {shlex.quote(program)}"


def _with_python(module: str, fetch: str) -> str:
    headers = "{'Authorization': 'Bearer ' + os.environ['API_TOKEN']}"
    return python(f"import os, {module}; url = {URL!r}; headers = {headers}; print({fetch})")


FETCH = {
    "curl": f'curl -sS -H "Authorization: Bearer $API_TOKEN" {URL}',
    "urllib": _with_python("urllib.request as web", "web.urlopen(web.Request(url, headers=headers)).read().decode()"),
    "requests": _with_python("requests", "requests.get(url, headers=headers).text"),
    "httpx": _with_python("httpx", "httpx.get(url, headers=headers).text"),
    "httpx-http2": _with_python("httpx", "httpx.Client(http2=True).get(url, headers=headers).text"),
    "node-fetch": "node -e "
    + shlex.quote(
        f"fetch('{URL}', {{headers: {{authorization: 'Bearer ' + process.env.API_TOKEN}}}})"
        ".then(reply => reply.text()).then(console.log)"
    ),
    "java-HttpClient": f"java {_JAVA} HttpClient {URL}",
    "java-URLConnection": f"java {_JAVA} URLConnection {URL}",
}
