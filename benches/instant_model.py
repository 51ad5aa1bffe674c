"""A chat endpoint that answers at once, so that only the orchestrator is timed.

It prints its port, and serves until its standard input closes. A GET gives the number of calls so far.
"""

import asyncio
import json
import re
import sys
from typing import cast

MESSAGE = {"role": "assistant", "content": json.dumps({"text": "word " * 40})}
USAGE = {"prompt_tokens": 500, "completion_tokens": 50}
REPLY = json.dumps(
    {"model": "instant", "choices": [{"finish_reason": "stop", "message": MESSAGE}], "usage": USAGE}
)
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection(asyncio.Protocol):
    calls = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.unread = b""

    def data_received(self, data: bytes) -> None:
        self.unread += data
        head, is_whole, body = self.unread.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not is_whole or (length and len(body) < int(length[1])):
            return
        self.unread = b""
        Connection.calls += bool(length)
        reply = REPLY if length else str(Connection.calls)
        headers = f"content-type: application/json\r\ncontent-length: {len(reply)}"
        self.transport.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{reply}".encode())


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve())
