"""Agent Framework's side: reads `KIND SIZE` lines, and answers each with the milliseconds of one run.

Each run gets a new workflow, since one that has run keeps its conversation. Building it is not timed.
"""

import asyncio
import logging
import sys
import time
from typing import Any

from agent_framework import (
    FunctionExecutor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
)
from agent_framework.github import GitHubCopilotAgent
from agent_framework.orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    SequentialBuilder,
)
from copilot import CopilotClient


async def add_one(number: int, context: WorkflowContext[int]) -> None:
    await context.send_message(number + 1)


async def finish(number: int, context: WorkflowContext[int, int]) -> None:
    await context.yield_output(number + 1)


def functions(size: int) -> Workflow:
    nodes = [FunctionExecutor(add_one, id=f"n{at}") for at in range(size - 1)]
    nodes.append(FunctionExecutor(finish, id="last"))
    builder = WorkflowBuilder(max_iterations=size + 1, start_executor=nodes[0])
    return builder.add_chain(nodes).build()


def pattern(kind: str, size: int, client: CopilotClient, url: str) -> Workflow:
    provider = {"type": "openai", "base_url": url}
    options: Any = {"model": "scripted", "provider": provider}
    agents = [
        GitHubCopilotAgent(
            f"You are agent {at}.",
            client=client,
            name=f"a{at}",
            default_options=options,
        )
        for at in range(3 if kind == "chat" else size)
    ]
    if kind == "fan":
        return ConcurrentBuilder(participants=agents).build()
    if kind == "chain":
        return SequentialBuilder(participants=agents).build()
    return GroupChatBuilder(
        participants=agents,
        selection_func=lambda state: f"a{state.current_round % 3}",
        max_rounds=size,
    ).build()


async def main(url: str) -> None:
    client = CopilotClient()
    await client.start()
    while line := await asyncio.to_thread(sys.stdin.readline):
        kind, size = line.split()[0], int(line.split()[1])
        is_plain = kind == "functions"
        workflow = functions(size) if is_plain else pattern(kind, size, client, url)
        start = time.perf_counter()
        result = await workflow.run(0 if is_plain else "How are things?")
        elapsed = time.perf_counter() - start
        assert result.get_outputs() == [size] if is_plain else result.get_outputs()
        print(elapsed * 1e3, flush=True)
    await client.stop()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(main(sys.argv[1]))
