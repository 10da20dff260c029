"""An agent on the A2A SDK's server, on loopback. It prints its URL, and repeats what it has heard."""

import socket
from collections import defaultdict

import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette


class Parrot(AgentExecutor):
    def __init__(self) -> None:
        self.heard: dict[str, list[str]] = defaultdict(list)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        text = context.get_user_input()
        if text == "message":
            return await event_queue.enqueue_event(new_text_message("just a message"))
        task = context.current_task
        if task is None:
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        self.heard[task.context_id].append(text)
        await updater.start_work()
        if text == "ask":
            return await updater.requires_input(new_text_message("Which one?"))
        if text == "fail":
            return await updater.failed(new_text_message("as told"))
        await updater.add_artifact([types.Part(text="heard ")], "a")
        rest = [types.Part(text="|".join(self.heard[task.context_id]))]
        await updater.add_artifact(rest, "a", append=True, last_chunk=True)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
interface = types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
card = types.AgentCard(
    name="parrot",
    description="Repeats what it has heard",
    version="1",
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[types.AgentSkill(id="repeat", name="repeat", description="Repeats", tags=["test"])],
    supported_interfaces=[interface],
    capabilities=types.AgentCapabilities(streaming=True),
)
handler = DefaultRequestHandler(Parrot(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
print(url, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
