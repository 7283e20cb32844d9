"""LangGraph with its SQLite checkpointer, writing each step's checkpoint before the next begins."""

import asyncio
import os
import uuid
from functools import cache
from itertools import pairwise
from pathlib import Path

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send

from benchmarks.engines.protocol import AT_ONCE, answer, page


def read(number: int) -> str:
    """Read a page."""
    return page(number)


model = ChatAnthropic(model="claude-sonnet-5-6", max_tokens=8192)


async def step(state: MessagesState) -> dict:
    return {"messages": [await model.ainvoke([("system", "Answer."), ("user", state["messages"][-1].text)])]}


async def reader(state: MessagesState) -> dict:
    return {"messages": [await model.bind_tools([read]).ainvoke([("system", "Read."), *state["messages"]])]}


async def main() -> None:
    database = Path(os.environ["COMITIA_HOME"]).with_name("langgraph.db")
    async with AsyncSqliteSaver.from_conn_string(str(database)) as saver:

        async def invoke(graph, text: str) -> str:
            thread = str(uuid.uuid4())
            config = {"configurable": {"thread_id": thread}, "recursion_limit": 100_000}
            await graph.ainvoke({"messages": [("user", text)]}, config, durability="sync")
            return thread

        @cache
        def chain(count: int):
            graph, names = StateGraph(MessagesState), [f"step{n}" for n in range(count)]
            for before, name in pairwise([START, *names]):
                graph.add_node(name, step).add_edge(before, name)
            return graph.compile(checkpointer=saver)

        async def turns(count: int) -> dict:
            graph = StateGraph(MessagesState).add_node(reader).add_node("tools", ToolNode([read]))
            graph.add_edge(START, "reader").add_conditional_edges("reader", tools_condition).add_edge(
                "tools", "reader"
            )
            thread = await invoke(graph.compile(checkpointer=saver), f"Read {count} pages.")
            query = "SELECT SUM(LENGTH(checkpoint)) FROM checkpoints WHERE thread_id = ?"
            return {"ended": "done", "bytes": (await saver.conn.execute_fetchall(query, (thread,)))[0][0]}

        async def items(texts: list[str]) -> None:
            graph = StateGraph(MessagesState).add_node(step)
            graph.add_conditional_edges(
                START, lambda _: [Send("step", {"messages": [HumanMessage(t)]}) for t in texts]
            )
            config = {"configurable": {"thread_id": str(uuid.uuid4())}, "max_concurrency": AT_ONCE}
            await graph.compile(checkpointer=saver).ainvoke({"messages": []}, config, durability="sync")

        await answer(lambda count: invoke(chain(count), "Go"), turns, items)


if __name__ == "__main__":
    asyncio.run(main())
