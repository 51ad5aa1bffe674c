"""The official client against both transports and both generations of MCP. Usage: mcp_client.py URL TOKEN STIPULE"""

import asyncio
import sys

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

URL, TOKEN, STIPULE = sys.argv[1:]


def over_http():
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {TOKEN}"}, trust_env=False)
    return streamable_http_client(f"{URL}/mcp", http_client=http)


def over_stdio():
    return stdio_client(StdioServerParameters(command=STIPULE, args=["mcp"]))


async def main():
    for transport in (over_http, over_stdio):
        for mode in ("auto", "legacy"):
            async with Client(transport(), mode=mode) as client:
                tools = {tool.name: tool for tool in (await client.list_tools()).tools}
                assert list(tools) == ["flow", "gated"]
                assert tools["flow"].input_schema["required"] == ["text"]
                assert (await client.call_tool("flow", {"text": "hi"})).structured_content == {"text": "hi"}
                waiting = await client.call_tool("gated", {"text": "hi"})
                assert waiting.structured_content["status"] == "waiting" and not waiting.is_error
                assert (await client.call_tool("flow", {})).is_error


asyncio.run(main())
