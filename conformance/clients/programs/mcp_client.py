"""mcp_client.py URL MODE STEPS: takes the steps in one session of the Python SDK, and prints what came of each.

MODE is auto, legacy or sse. STEPS is a JSON list of [verb, name, arguments].
"""

import asyncio
import json
import os
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

asked: list[str] = []


async def sample(context: object, params: object) -> types.CreateMessageResult:
    asked.append("sampling")
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="hello"), model="an answer")


async def elicit(context: object, params: object) -> types.ElicitResult:
    asked.append("elicitation")
    return types.ElicitResult(action="accept", content={"response": "an answer"})


async def list_roots(context: object) -> types.ListRootsResult:
    asked.append("roots")
    return types.ListRootsResult.model_validate({"roots": [{"uri": "file:///work", "name": "an answer"}]})


async def take(client: Client, verb: str, name: str = "", arguments: dict[str, Any] | None = None) -> object:
    if verb == "list":
        return [
            [tool.name for tool in (await client.list_tools()).tools],
            [prompt.name for prompt in (await client.list_prompts()).prompts],
            [resource.uri for resource in (await client.list_resources()).resources],
        ]
    if verb == "read":
        return {"text": (await client.read_resource(name)).contents[0].model_dump()["text"]}
    result = await client.call_tool(name, arguments)
    return {"failed" if result.is_error else "text": result.content[0].model_dump()["text"]}


async def main(url: str, mode: str, steps: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ.get('API_TOKEN', 'none')}"}
    web = httpx2.AsyncClient(headers=headers, timeout=60)
    client = Client(
        sse_client(url, headers, timeout=60) if mode == "sse" else streamable_http_client(url, http_client=web),
        mode="auto" if mode == "auto" else "legacy",
        read_timeout_seconds=60,
        sampling_callback=sample,
        elicitation_callback=elicit,
        list_roots_callback=list_roots,
    )
    outcomes = []
    async with web, client:
        for step in json.loads(steps):
            try:
                outcomes.append(await take(client, *step))
            except MCPError as error:
                outcomes.append({"raised": str(error)})
        print(json.dumps({"version": client.protocol_version, "outcomes": outcomes, "asked": asked}))


asyncio.run(main(*sys.argv[1:]))
