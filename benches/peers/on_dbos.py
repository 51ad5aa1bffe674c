"""The work on DBOS, with SQLite."""

import asyncio

from dbos import DBOS
from harness import CONCURRENCY

from .work import DEPTH, WIDTH, rewrite, time_runs

DBOS(config={"name": "bench", "system_database_url": "sqlite:///state.db", "log_level": "ERROR"})
rewrite_step = DBOS.step()(rewrite)


@DBOS.workflow()
async def flow(number: int) -> list[str]:
    texts = [f"item {item} of run {number}" for item in range(WIDTH)]
    for _ in range(DEPTH):
        for first in range(0, WIDTH, CONCURRENCY):
            group = slice(first, first + CONCURRENCY)
            steps = [rewrite_step(text) for text in texts[group]]
            texts[group] = await asyncio.gather(*steps)
    return texts


async def main() -> None:
    DBOS.launch()
    await time_runs(flow)
    DBOS.destroy()


asyncio.run(main())
