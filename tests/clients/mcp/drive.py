"""Drives one MCP client by commands, one JSON line each on standard input.

The arguments are the URL, the client's mode and a key. It prints each note of progress as it comes, and `answer N: …`
once command N is done.
"""

import asyncio
import json
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def print_progress(progress: float, total: float | None, message: str | None) -> None:
    print(f"progress {progress:g}: {message}", flush=True)


async def obey(client: Client, command: dict[str, Any]) -> dict[str, Any]:
    if "call" not in command:
        listed = await client.list_tools()
        return {"version": client.protocol_version, **listed.model_dump(mode="json", by_alias=True)}
    listener = print_progress if command.get("progress") else None
    try:
        result = await client.call_tool(command["call"], command.get("arguments"), progress_callback=listener)
    except MCPError as error:
        return {"thrown": str(error)}
    return result.model_dump(mode="json", by_alias=True)


async def answer(client: Client, number: int, command: dict[str, Any]) -> None:
    print(f"answer {number}: {json.dumps(await obey(client, command))}", flush=True)


async def main(url: str, mode: str, key: str) -> None:
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)
    transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
    calls: list[asyncio.Task[None]] = []
    async with http, Client(transport, mode=mode) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            command = json.loads(line)
            if command.get("abandon"):
                calls[-1].cancel()
                await asyncio.wait(calls[-1:])
            calls.append(asyncio.create_task(answer(client, len(calls) + 1, command)))


asyncio.run(main(*sys.argv[1:]))
