"""The step that every peer repeats, and the loop around its runs."""

import asyncio
import functools
import json
import sys
import time
from collections.abc import Awaitable, Callable

import aiohttp
import jsonschema
from harness import CONCURRENCY, INSTRUCTIONS, TEXT

URL = sys.argv[1]
RUNS, DEPTH, WIDTH = map(int, sys.argv[2:])
VALIDATOR = jsonschema.Draft202012Validator(TEXT)


@functools.cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession()


async def rewrite(text: str) -> str:
    VALIDATOR.validate({"text": text})
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": json.dumps({"text": text})},
    ]
    shape = {"type": "json_schema", "json_schema": {"name": "output", "schema": TEXT}}
    request = {"model": "instant", "messages": messages, "response_format": shape}
    async with session().post(f"{URL}/chat/completions", json=request) as reply:
        output = json.loads((await reply.json())["choices"][0]["message"]["content"])
    VALIDATOR.validate(output)
    return str(output["text"])


async def time_runs(run: Callable[[int], Awaitable[object]], count: int = RUNS) -> None:
    slots = asyncio.Semaphore(CONCURRENCY)

    async def in_turn(number: int) -> None:
        async with slots:
            await run(number)

    start = time.perf_counter()
    await asyncio.gather(*map(in_turn, range(count)))
    print(time.perf_counter() - start)
    await session().close()
