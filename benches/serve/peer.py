"""The Python side: `peer.py PORT MODEL_URL [--lean]`.

Foundry's Responses host in front of the Copilot SDK, with one live session for each chain.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from typing import Any

from azure.ai.agentserver.responses import ResponsesAgentServerHost, TextResponse
from copilot import CopilotClient
from copilot.session import PermissionHandler

INSTRUCTIONS = "Answer in one sentence."
LEAN = {
    "system_message": {"mode": "replace", "content": INSTRUCTIONS},
    "available_tools": ["custom:*"],
    "infinite_sessions": {"enabled": False},
    "enable_skills": False,
    "enable_session_store": False,
    "enable_session_telemetry": False,
    "enable_host_git_operations": False,
    "skip_embedding_retrieval": True,
    "skip_custom_instructions": True,
}
OPTIONS: dict[str, Any] = {
    "model": "scripted",
    "provider": {"type": "openai", "base_url": sys.argv[2]},
    "streaming": True,
    "on_permission_request": PermissionHandler.approve_all,
    "system_message": {"content": INSTRUCTIONS},
    **(LEAN if "--lean" in sys.argv else {}),
}

logging.disable(logging.WARNING)
# With no observability it exports nothing, and does not look for a cloud around it.
app = ResponsesAgentServerHost(configure_observability=None, access_log=None)
client = CopilotClient()
sessions: dict[str, Any] = {}


@app.response_handler
async def respond(request: Any, context: Any, cancellation_signal: asyncio.Event) -> Any:
    async def deltas() -> AsyncIterator[str]:
        session = sessions.pop(request.get("previous_response_id") or "", None)
        session = session or await client.create_session(**OPTIONS)
        sessions[context.response_id] = session
        events: asyncio.Queue[Any] = asyncio.Queue()
        unsubscribe = session.on(events.put_nowait)
        await session.send(await context.get_input_text())
        while (event := await events.get()).type.value != "session.idle":
            if event.type.value == "assistant.message_delta":
                yield event.data.delta_content
        unsubscribe()

    return TextResponse(context, request, text=deltas())


async def main() -> None:
    await client.start()
    await app.run_async(host="127.0.0.1", port=int(sys.argv[1]))


asyncio.run(main())
