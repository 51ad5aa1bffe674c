"""The work on plain asyncio, which stores nothing."""

import asyncio

from .work import DEPTH, RUNS, WIDTH, rewrite, time_runs


async def chain(number: int) -> None:
    text = f"run {number}"
    for _ in range(DEPTH):
        text = await rewrite(text)


# With nothing to store, the items of a fan-out are the same as separate runs.
asyncio.run(time_runs(chain, RUNS * WIDTH))
