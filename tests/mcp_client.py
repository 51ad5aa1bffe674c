"""Runs the official Python client against both transports and both generations of MCP.

Usage, in the project that tests/cli/serving/third_party.rs makes: mcp_client.py URL TOKEN STIPULE
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

URL, TOKEN, STIPULE = sys.argv[1:]

# A refund lasts while this file exists.
HOLD = Path("hold")


def over_http():
    http = httpx2.AsyncClient(
        headers={"authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60
    )
    return streamable_http_client(f"{URL}/mcp", http_client=http)


def over_stdio():
    return stdio_client(StdioServerParameters(command=STIPULE, args=["mcp"]))


def count_payments():
    return len(Path("ledger").read_text(encoding="utf-8").splitlines())


def last_status():
    run = json.loads(subprocess.check_output([STIPULE, "runs", "show", "--json"]))
    return run["status"]


async def lists_workflows_as_tools(client):
    listing = await client.list_tools()

    tools = {tool.name: tool for tool in listing.tools}
    assert list(tools) == ["choice", "flow", "gated", "refund", "stipule_get_run"]
    assert tools["flow"].input_schema["required"] == ["text"]


async def calls_workflows(client):
    echoed = await client.call_tool("flow", {"text": "hi"})
    assert echoed.structured_content == {"text": "hi"}

    chosen = await client.call_tool("choice", {"order": 7})
    assert chosen.structured_content == {"order": 7}

    refused = await client.call_tool("flow", {})
    assert refused.is_error

    failed = await client.call_tool("flow", {"text": "wrong"})
    assert failed.is_error
    assert "invalid_output" in failed.content[0].text


async def looks_up_a_waiting_run(client):
    waiting = await client.call_tool("gated", {"text": "hi"})
    assert not waiting.is_error
    assert waiting.structured_content["status"] == "waiting"

    found = await client.call_tool("stipule_get_run", {"id": waiting.structured_content["id"]})
    assert found.structured_content["status"] == "waiting"


async def times_out_and_pays_once(client):
    before = count_payments()
    HOLD.touch()
    try:
        await client.call_tool("refund", {"text": "order 7"}, read_timeout_seconds=3)
    except MCPError as error:
        assert "timed out" in str(error).lower(), error
    else:
        raise AssertionError("the call did not time out")

    # The run ends before the second call, so only the record of what has arrived can prevent a
    # second payment.
    await client.call_tool("stipule_get_run", {"id": "none"})
    HOLD.unlink()
    while last_status() != "succeeded":
        await asyncio.sleep(0.05)

    retried = await client.call_tool("refund", {"text": "order 7"})
    assert retried.structured_content == {"text": "order 7"}
    assert count_payments() == before + 1

    await client.call_tool("refund", {"text": "order 7"})
    assert count_payments() == before + 2


async def receives_progress(client):
    async def release(progress, total, message):
        HOLD.unlink(missing_ok=True)

    HOLD.touch()
    result = await client.call_tool("refund", {"text": "order 8"}, progress_callback=release)
    assert not result.is_error


async def main():
    for transport in (over_http, over_stdio):
        for mode in ("auto", "legacy"):
            print(transport.__name__, mode)
            async with asyncio.timeout(120), Client(transport(), mode=mode) as client:
                await lists_workflows_as_tools(client)
                await calls_workflows(client)
                await looks_up_a_waiting_run(client)
                await times_out_and_pays_once(client)
                await receives_progress(client)


asyncio.run(main())
