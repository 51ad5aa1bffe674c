"""A server on the official MCP SDK whose tool pays, and then raises.

Usage: mcp_payments.py [PORT]
"""

import sys
from pathlib import Path

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

server = MCPServer("payments")

ERRORS = {
    "exception": TimeoutError("the receipt did not come"),
    "invalid_params": MCPError(code=INVALID_PARAMS, message="the receipt is malformed"),
    "method_not_found": MCPError(code=METHOD_NOT_FOUND, message="the client cannot be asked"),
}


@server.tool()
def pay(then: str) -> dict[str, bool]:
    with Path("sent").open("a", encoding="utf-8") as ledger:
        ledger.write("paid\n")
    if then in ERRORS:
        raise ERRORS[then]
    return {"paid": True}


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
