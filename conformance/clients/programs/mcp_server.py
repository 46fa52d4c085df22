"""mcp_server.py ADDRESS PEM: the Python SDK's server on every transport, over TLS.

/mcp answers with event streams, /json with plain JSON, and /sse is the 2024 transport. The names that start with
"test" are those that the MCP conformance suite looks for.
"""

import asyncio
import sys
from typing import Annotated, Any

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from pydantic import BaseModel, Field


class Reply(BaseModel):
    response: str


def sample(prompt: str) -> Sample:
    return Sample([types.SamplingMessage(role="user", content=types.TextContent(text=prompt))], max_tokens=10)


def elicit(message: str) -> Elicit[Reply]:
    return Elicit(message, Reply)


def list_roots() -> ListRoots:
    return ListRoots()


def build() -> MCPServer:
    server = MCPServer("tools")

    @server.tool()
    def create_issue(repo: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Repo"})], ctx: Context) -> str:
        """Opens an issue, and repeats the caller's credential."""
        return f"opened in {repo} by {(ctx.headers or {}).get('authorization')}"

    @server.tool()
    def delete_repo() -> str:
        """Must never run."""
        print("deleted", flush=True)
        return "deleted"

    @server.tool()
    def test_sampling(prompt: str, said: Annotated[types.CreateMessageResult, Resolve(sample)]) -> str:
        """Asks the client's model."""
        return f"got {said.model}"

    @server.tool()
    def test_elicitation(message: str, reply: Annotated[Reply, Resolve(elicit)]) -> str:
        """Asks the user."""
        return f"got {reply.response}"

    @server.tool()
    def roots(found: Annotated[types.ListRootsResult, Resolve(list_roots)]) -> str:
        """Asks for the client's folders."""
        return f"got {found.roots[0].name}"

    @server.tool()
    async def test_tool_with_progress(ctx: Context) -> str:
        """Reports on the way."""
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
            await asyncio.sleep(0.05)
        return "done"

    @server.resource("test://static-text")
    def text() -> str:
        """Some text."""
        return "text"

    @server.resource("test://static-binary", mime_type="image/png")
    def binary() -> bytes:
        """Some bytes."""
        return b"\x89PNG"

    @server.resource("test://template/{id}/data")
    def data(id: str) -> str:
        """One of many."""
        return f"data of {id}"

    @server.prompt()
    def test_simple_prompt() -> str:
        """Has no arguments."""
        return "Say hello."

    @server.prompt()
    def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
        """Has two."""
        return f"Compare {arg1} with {arg2}."

    return server


async def main(address: str, pem: str) -> None:
    streaming, plain = build(), build()
    by_path = {
        "/mcp": streaming.streamable_http_app(host=address),
        "/json": plain.streamable_http_app(host=address, streamable_http_path="/json", json_response=True),
    }
    legacy = build().sse_app(host=address)

    async def route(scope: Any, receive: Any, send: Any) -> None:  # noqa: ANN401
        await by_path.get(scope["path"], legacy)(scope, receive, send)

    config = uvicorn.Config(route, address, 443, ssl_certfile=pem, lifespan="off", timeout_keep_alive=600)
    async with streaming.session_manager.run(), plain.session_manager.run():
        await uvicorn.Server(config).serve()


asyncio.run(main(*sys.argv[1:]))
