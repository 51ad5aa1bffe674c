"""A server on the official Python MCP SDK. Usage: server.py [PORT [URL_OF_OAUTH_SERVER]]"""

import http.client
import sys
from urllib.parse import urlsplit

from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import EmbeddedResource, ResourceLink, TextResourceContents

PORT = int(sys.argv[1]) if len(sys.argv) > 1 else None
OAUTH_URL = sys.argv[2] if len(sys.argv) > 2 else None


class Verifier:
    """Asks the OAuth server whether a token is valid."""

    async def verify_token(self, token):
        connection = http.client.HTTPConnection(urlsplit(OAUTH_URL).netloc)
        connection.request("GET", "/orders", headers={"Authorization": f"Bearer {token}"})
        if connection.getresponse().status != 200:
            return None
        return AccessToken(token=token, client_id="ap", scopes=["orders"])


if OAUTH_URL:
    settings = AuthSettings(issuer_url=OAUTH_URL, resource_server_url=None)
    server = MCPServer("shapes", token_verifier=Verifier(), auth=settings)
else:
    server = MCPServer("shapes")


@server.tool()
def typed(count: int) -> list[dict[str, int]]:
    return [{"id": number} for number in range(count)]


@server.tool()
def untyped(count: int):
    return [{"id": number} for number in range(count)]


@server.tool()
def mixed():
    return [
        "fetched",
        EmbeddedResource(resource=TextResourceContents(uri="repo://notes.md", text="THE BODY")),
        ResourceLink(uri="repo://more.md", name="more"),
        Image(data=b"\x89PNG", format="png"),
    ]


@server.tool()
def odd() -> dict[str, int]:
    return {"id": 89470000000123456789}


@server.tool()
def broken():
    raise ToolError("the ledger is locked")


if __name__ == "__main__":
    if PORT:
        server.run("streamable-http", host="127.0.0.1", port=PORT)
    else:
        server.run()
