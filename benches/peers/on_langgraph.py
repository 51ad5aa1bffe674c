"""The work on LangGraph, with a SQLite checkpointer that saves before each next step."""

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


async def chain_node(state: State) -> State:
    return {"text": await rewrite(state["text"])}


async def fan_out_node(state: State) -> State:
    return {"texts": [await rewrite(state["text"])]}


def send_items(_state: State) -> list[Send]:
    return [Send("leaf", {"text": f"item {number}"}) for number in range(WIDTH)]


def build_graph() -> StateGraph[State]:
    graph = StateGraph(State)
    if WIDTH > 1:
        graph.add_node("leaf", fan_out_node)
        graph.add_conditional_edges(START, send_items)
    else:
        graph.add_sequence([(f"s{number}", chain_node) for number in range(DEPTH)])
        graph.add_edge(START, "s0")
    return graph


async def main() -> None:
    graph = build_graph()
    async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
        await saver.setup()
        app = graph.compile(saver)
        limits = RunnableConfig(recursion_limit=DEPTH + 9, max_concurrency=CONCURRENCY)

        async def run(number: int) -> None:
            config: RunnableConfig = {**limits, "configurable": {"thread_id": str(number)}}
            await app.ainvoke(State(text=f"run {number}"), config, durability="sync")

        await time_runs(run)


asyncio.run(main())
