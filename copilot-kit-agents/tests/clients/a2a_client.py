"""The A2A SDK's client against the server at argv[1]."""

import asyncio
import sys
import uuid

from a2a import types
from a2a.client import Client, ClientConfig, create_client
from a2a.utils.errors import TaskNotFoundError

State = types.TaskState


async def send(client: Client, text: str, **ids: str) -> list[types.StreamResponse]:
    parts = [types.Part(text=text)]
    message = types.Message(message_id=str(uuid.uuid4()), role="ROLE_USER", parts=parts, **ids)
    return [event async for event in client.send_message(types.SendMessageRequest(message=message))]


async def main() -> None:
    streaming = await create_client(sys.argv[1])
    blocking = await create_client(sys.argv[1], ClientConfig(streaming=False))

    events = await send(streaming, "1")
    assert events[-1].status_update.status.state == State.TASK_STATE_COMPLETED
    chunks = [part.text for event in events for part in event.artifact_update.artifact.parts]
    assert "".join(chunks) == "heard 1"
    context = events[0].task.context_id
    (reply,) = await send(blocking, "2", context_id=context)
    assert reply.task.artifacts[0].parts[0].text == "heard 1|2"
    assert await blocking.get_task(types.GetTaskRequest(id=reply.task.id)) == reply.task
    listed = await blocking.list_tasks(types.ListTasksRequest(context_id=context, page_size=1))
    assert (listed.total_size, listed.tasks[0].id) == (2, reply.task.id)

    events = await send(streaming, "call refund {}")
    assert events[-1].status_update.status.state == State.TASK_STATE_INPUT_REQUIRED
    (reply,) = await send(blocking, "yes", task_id=events[0].task.id)
    assert reply.task.artifacts[0].parts[0].text == "got refunded {}"

    polling = await create_client(sys.argv[1], ClientConfig(streaming=False, polling=True))
    (reply,) = await send(polling, "stall")
    states = []
    async for event in streaming.subscribe(types.SubscribeToTaskRequest(id=reply.task.id)):
        if event.HasField("artifact_update"):
            await blocking.cancel_task(types.CancelTaskRequest(id=reply.task.id))
        states.append(event.status_update.status.state)
    assert states[-1] == State.TASK_STATE_CANCELED
    try:
        await blocking.get_task(types.GetTaskRequest(id="none"))
    except TaskNotFoundError:
        print("ok")


asyncio.run(main())
