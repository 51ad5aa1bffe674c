"""LangGraph with its SQLite checkpointer, which is told to save before each next step."""

import asyncio
import operator
from typing import Annotated, TypedDict

from harness import CONCURRENCY
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from .work import DEPTH, WIDTH, rewrite, time_runs


class State(TypedDict, total=False):
    text: str
    texts: Annotated[list[str], operator.add]


async def link(state: State) -> State:
    return {"text": await rewrite(state["text"])}


async def leaf(state: State) -> State:
    return {"texts": [await rewrite(state["text"])]}


async def main() -> None:
    graph = StateGraph(State)
    if WIDTH > 1:
        graph.add_node("leaf", leaf)
        graph.add_conditional_edges(
            START, lambda _: [Send("leaf", {"text": f"item {n}"}) for n in range(WIDTH)]
        )
    else:
        graph.add_sequence([(f"s{number}", link) for number in range(DEPTH)]).add_edge(START, "s0")
    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        await saver.setup()
        app, limits = (
            graph.compile(saver),
            RunnableConfig(recursion_limit=DEPTH + 9, max_concurrency=CONCURRENCY),
        )

        async def run(number: int) -> None:
            config: RunnableConfig = {**limits, "configurable": {"thread_id": str(number)}}
            await app.ainvoke(State(text=f"run {number}"), config, durability="sync")

        await time_runs(run)


asyncio.run(main())
