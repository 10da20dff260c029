"""The official Python server with COUNT tools, set up for speed: peer.py COUNT [sessions]."""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer


async def add(a: int = 0, b: int = 0) -> str:
    return str(a + b)


def main() -> None:
    server = MCPServer("bench", log_level="ERROR")
    for number in range(int(sys.argv[1])):
        server.add_tool(
            add, f"add_{number}", description="Add two numbers", structured_output=False
        )
    app = server.streamable_http_app(json_response=True, stateless_http="sessions" not in sys.argv)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(app, log_level="error", access_log=False, timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
