"""The step that every peer repeats, and the loop around its runs."""

import asyncio
import functools
import json
import sys
import time
from collections.abc import Awaitable, Callable

import aiohttp
import jsonschema
from harness import CONCURRENCY, INSTRUCTIONS, TEXT_SCHEMA

URL = sys.argv[1]
RUNS = int(sys.argv[2])
DEPTH = int(sys.argv[3])
WIDTH = int(sys.argv[4])
VALIDATOR = jsonschema.Draft202012Validator(TEXT_SCHEMA)


@functools.cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession()


async def rewrite(text: str) -> str:
    """Makes one model call, and validates its input and its output."""
    VALIDATOR.validate({"text": text})
    request = {
        "model": "instant",
        "messages": [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": json.dumps({"text": text})},
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": TEXT_SCHEMA},
        },
    }

    async with session().post(f"{URL}/chat/completions", json=request) as response:
        completion = await response.json()

    output = json.loads(completion["choices"][0]["message"]["content"])
    VALIDATOR.validate(output)
    return str(output["text"])


async def time_runs(run: Callable[[int], Awaitable[object]], count: int = RUNS) -> None:
    """Makes `count` runs, a limited number at a time, and prints how many seconds they took."""
    slots = asyncio.Semaphore(CONCURRENCY)

    async def run_in_slot(number: int) -> None:
        async with slots:
            await run(number)

    start = time.perf_counter()
    await asyncio.gather(*(run_in_slot(number) for number in range(count)))
    print(time.perf_counter() - start)

    await session().close()
