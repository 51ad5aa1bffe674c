"""A chat endpoint that answers at once, so that only the orchestrator is timed.

It prints its port, and serves until its standard input closes. A GET returns the number of calls
so far.
"""

import asyncio
import json
import re
import sys
from typing import cast

MESSAGE = {"role": "assistant", "content": json.dumps({"text": "word " * 40})}
COMPLETION = json.dumps(
    {
        "model": "instant",
        "choices": [{"finish_reason": "stop", "message": MESSAGE}],
        "usage": {"prompt_tokens": 500, "completion_tokens": 50},
    }
)
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    """Speaks just enough HTTP to answer one request at a time."""

    # This counts the calls on all connections.
    calls = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.buffer = b""

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, separator, body = self.buffer.partition(b"\r\n\r\n")
        if not separator:
            return

        length = CONTENT_LENGTH.search(head)
        if not length:
            # Only a GET has no body.
            self.respond(str(Connection.calls))
        elif len(body) >= int(length[1]):
            Connection.calls += 1
            self.respond(COMPLETION)

    def respond(self, body: str) -> None:
        """Answers the buffered request, and makes room for the next one."""
        self.buffer = b""
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}"
        self.transport.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode())


async def serve() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    _, port = server.sockets[0].getsockname()
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
