# Continues common.yaml.
  /api/mcp/tools:
    get:
      summary: List the server's tools
      responses:
        "200":
          description: The tools
          content:
            application/json:
              schema:
                type: object
                required: [tools, mcpServerEndpoint]
                properties:
                  tools:
                    type: array
                    items:
                      type: object
                      required: [name, description]
                      properties:
                        name: *string
                        description: *nullable
                  mcpServerEndpoint: *string
        default: *error
  /api/mcp/tools/{name}:
    get:
      summary: Read a tool's schema
      parameters:
        - &name { name: name, in: path, required: true, schema: *string }
      responses:
        "200":
          description: The tool
          content:
            application/json:
              schema:
                type: object
                required: [name, description, inputSchema]
                properties:
                  name: *string
                  description: *nullable
                  inputSchema: { type: object }
        default: *error
    post:
      summary: Call a tool, with no model call
      parameters: [*name]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                arguments: { type: object }
      responses:
        "200":
          description: Its result
          content:
            application/json:
              schema:
                type: object
                required: [text, isError]
                properties:
                  text: *string
                  isError: { type: boolean }
        default: *error
  /api/mcp/sessions:
    post:
      summary: Create a session
      requestBody: *newSession
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, model, availableTools]
                properties:
                  sessionId: *string
                  model: *string
                  availableTools: *strings
        default: *error
  /api/mcp/{sessionId}/messages:
    post:
      summary: Take a turn
      parameters: [*session]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [message]
              properties:
                message: *text
      responses:
        "200":
          description: The reply
          content:
            application/json:
              schema:
                type: object
                required: [response, sessionId]
                properties:
                  response: *string
                  sessionId: *string
        default: *error
  /api/mcp/{sessionId}/events:
    post: *turn
  /api/mcp/{sessionId}:
    delete: *deleteSession
info:
  title: mcp_api
  version: v1
  description: Sessions whose tools are those of an MCP server.
