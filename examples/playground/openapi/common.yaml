# The start of every service's document. Each service's own file continues `paths`, and adds `info`.
openapi: 3.1.0
servers: [{ url: / }]
components:
  responses:
    Error:
      description: >-
        400 bad input, 403 another site's request, 404 unknown, 409 taken or paused, 413 too large,
        415 not JSON, 502 the model failed, 503 a dependency is down, 504 out of time
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Events:
      description: >-
        Server-sent events. Each is one of the kit's events in JSON, with its `type`. The last is
        `done`, `paused`, or `error` with its `error`.
      content: { text/event-stream: { schema: { type: string } } }
  parameters:
    sessionId: { name: sessionId, in: path, required: true, schema: { type: string } }
  schemas:
    Error: { type: object, required: [error], properties: { error: { type: string } } }
    Time: { type: string, format: date-time, pattern: '^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,7})?Z$' }
    Text: { type: string, pattern: '\S', description: Not blank }
    Model: { type: [string, "null"], description: The default is the configured model }
    SessionId: { type: [string, "null"], pattern: "^[A-Za-z0-9_-]{1,128}$", description: The default is a new one }
    Turn:
      description: A new turn from `prompt`, or the rest of a paused one from `answers`
      type: object
      properties:
        prompt: &text { $ref: "#/components/schemas/Text" }
        answers:
          type: object
          description: 'By request id: `"approve"`, `{"edit": {…}}` or `{"refuse": "why"}`'
x-anchors:
  - &error { $ref: "#/components/responses/Error" }
  - &events { $ref: "#/components/responses/Events" }
  - &session { $ref: "#/components/parameters/sessionId" }
  - &time { $ref: "#/components/schemas/Time" }
  - &model { $ref: "#/components/schemas/Model" }
  - &newId { $ref: "#/components/schemas/SessionId" }
  - &string { type: string }
  - &nullable { type: [string, "null"] }
  - &integer { type: integer }
  - &strings { type: array, items: { type: string } }
  - &deleted { "204": { description: Deleted }, default: *error }
  - &newSession
    required: true
    content: { application/json: { schema: { type: object, properties: { model: *model, sessionId: *newId } } } }
  - &turn
    summary: Take a turn, or go on with a paused one, as a stream of events
    parameters: [*session]
    requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Turn" } } } }
    responses: { "200": *events, default: *error }
  - &deleteSession { summary: Delete a session and its history, parameters: [*session], responses: *deleted }
paths:
  /health:
    get:
      summary: Whether the service and all that it needs are up
      responses:
        "200": &healthy { description: Healthy, content: { text/plain: { schema: { const: Healthy } } } }
        "503": { description: Unhealthy, content: { text/plain: { schema: { const: Unhealthy } } } }
  /alive:
    get: { summary: Whether the process is up, responses: { "200": *healthy } }
  /openapi/v1.json:
    get:
      summary: This document
      responses: { "200": { description: OpenAPI 3.1, content: { application/json: { schema: { type: object } } } } }
