# Continues common.yaml.
  /api/chat/sessions:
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
                required: [sessionId, model, createdAt]
                properties:
                  sessionId: *string
                  model: *string
                  createdAt: *time
        default: *error
  /api/chat/{sessionId}/messages:
    post: &message
      summary: Take a turn
      parameters: [*session]
      requestBody:
        required: true
        content:
          application/json:
            schema: &prompt
              type: object
              required: [prompt]
              properties:
                prompt: *text
      responses:
        "200":
          description: The reply
          content:
            application/json:
              schema: &reply
                type: object
                required: [content, role, timestamp]
                properties:
                  content: *string
                  role: { const: assistant }
                  timestamp: *time
        default: *error
  /api/chat/{sessionId}/events:
    post: *turn
  /api/chat/{sessionId}/history:
    get:
      summary: List a session's events, under their .NET names
      parameters: [*session]
      responses:
        "200":
          description: The events, oldest first
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, messages]
                properties:
                  sessionId: *string
                  messages:
                    type: array
                    items:
                      type: object
                      required: [type, content, timestamp]
                      properties:
                        type: *string
                        content: *string
                        timestamp: *time
        default: *error
  /api/chat/{sessionId}/transcript:
    get:
      summary: Read a session in the kit's own form
      parameters: [*session]
      responses:
        "200":
          description: Its messages, and the requests that it waits for
          content:
            application/json:
              schema:
                type: object
                required: [messages, pending]
                properties:
                  messages: { type: array, items: { type: object } }
                  pending: { type: array, items: { type: object } }
        default: *error
  /api/chat/{sessionId}:
    delete: *deleteSession
  /api/stream/sessions:
    post: &newStream
      summary: Create a session, from the query alone
      parameters:
        - { name: model, in: query, schema: *string }
        - { name: sessionId, in: query, schema: *string }
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, model, streaming, createdAt]
                properties:
                  sessionId: *string
                  model: *string
                  streaming: { const: true }
                  createdAt: *time
        default: *error
  /api/stream/{sessionId}:
    get: &stream
      summary: Take a turn, as a stream of text
      parameters:
        - *session
        - { name: prompt, in: query, required: true, schema: *text }
      responses:
        "200":
          description: "An event for each piece of text, then `[DONE]`, or else an `error` event"
          content: { text/event-stream: { schema: *string } }
        default: *error
  /api/streaming/sessions:
    post: *newStream
  /api/streaming/{sessionId}:
    get: *stream
  /api/tools/available:
    get:
      summary: List the tools
      responses:
        "200":
          description: The tools
          content:
            application/json:
              schema:
                type: object
                required: [tools]
                properties:
                  tools:
                    type: array
                    items:
                      type: object
                      required: [name, description, parameters]
                      properties:
                        name: *string
                        description: *string
                        parameters:
                          type: array
                          items:
                            type: object
                            required: [name, type, description, required]
                            properties:
                              name: *string
                              type: { const: string }
                              description: *string
                              required: { type: boolean }
        default: *error
  /api/tools/sessions:
    post:
      summary: Create a session with the tools
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                model: *model
                sessionId: *newId
                approval: { type: boolean, description: Each call pauses its turn until it is approved }
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, registeredTools, createdAt]
                properties:
                  sessionId: *string
                  registeredTools: *strings
                  createdAt: *time
        default: *error
  /api/tools/{sessionId}/messages:
    post: *message
  /api/tools/{sessionId}:
    delete: *deleteSession
  /api/prompts/templates/{name}:
    get:
      summary: Read a template
      parameters:
        - { name: name, in: path, required: true, schema: *string, description: Case and hyphens are ignored }
      responses:
        "200":
          description: The template
          content:
            application/json:
              schema: &template
                type: object
                required: [name, description, systemPrompt, fewShotExamples, parameters]
                properties:
                  name: *string
                  description: *string
                  systemPrompt: *string
                  fewShotExamples:
                    type: array
                    items:
                      type: object
                      required: [user, assistant]
                      properties:
                        user: *string
                        assistant: *string
                  parameters: { type: object, additionalProperties: *string, description: Each parameter's default }
        default: *error
  /api/prompts/templates:
    get:
      summary: List the templates
      responses:
        "200":
          description: The templates
          content:
            application/json:
              schema:
                type: array
                items: *template
        default: *error
  /api/prompts/sessions:
    post:
      summary: Create a session from a template
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [templateName]
              properties:
                templateName: *text
                model: *model
                sessionId: *newId
                parameters: { type: object, additionalProperties: *string }
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, templateName, systemPromptPreview, fewShotExampleCount, createdAt]
                properties:
                  sessionId: *string
                  templateName: *string
                  systemPromptPreview: *string
                  fewShotExampleCount: *integer
                  createdAt: *time
        "404": { description: The valid names, content: { application/json: { schema: *string } } }
        default: *error
  /api/memory/sessions:
    post:
      summary: Create a session that remembers its user
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [userId]
              properties:
                userId: *text
                model: *model
                learn: { type: boolean, description: Also extract memories and facts from each turn }
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, userId, contextLoaded, contextSummary, createdAt]
                properties:
                  sessionId: *string
                  userId: *string
                  contextLoaded: { type: boolean }
                  contextSummary: *nullable
                  createdAt: *time
        default: *error
  /api/memory/{sessionId}/messages:
    post:
      summary: Take a turn
      parameters:
        - *session
        - { name: userId, in: query, schema: *string, description: Must be the session's user }
      requestBody:
        required: true
        content: { application/json: { schema: *prompt } }
      responses:
        "200":
          description: The reply
          content: { application/json: { schema: *reply } }
        default: *error
  /api/memory/{userId}:
    get:
      summary: Read a user's summary, with every finished turn in it
      parameters:
        - &user { name: userId, in: path, required: true, schema: *string }
      responses:
        "200":
          description: The summary
          content:
            application/json:
              schema:
                type: object
                required: [userId, summary, lastUpdatedAt, hasMemory]
                properties:
                  userId: *string
                  summary: *nullable
                  lastUpdatedAt: { anyOf: [*time, { type: "null" }] }
                  hasMemory: { type: boolean }
        default: *error
    delete:
      summary: Delete a user's summary
      parameters: [*user]
      responses: *deleted
  /memory/{userId}:
    post:
      summary: Store a text as it is
      parameters: [*user]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              properties:
                text: *text
                at: { type: string, format: date-time }
                metadata: { type: object }
      responses:
        "201":
          description: The memory
          content:
            application/json:
              schema: &memory
                type: object
                required: [id, text, at, metadata]
                properties:
                  id: *string
                  text: *string
                  at: *time
                  metadata: { type: object }
                  score: { type: [number, "null"], description: "In a list: from 0 to 1, or null with no query" }
        default: *error
    get:
      summary: Search or list a user's memories
      parameters:
        - *user
        - &query { name: query, in: query, schema: *string }
        - &limit { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000 }, description: 10 with a query and else 100 }
        - &offset { name: offset, in: query, schema: { type: integer, minimum: 0 } }
      responses:
        "200":
          description: Best first, or with no query newest first
          content:
            application/json:
              schema:
                type: array
                items: *memory
        default: *error
    delete:
      summary: Forget a user in every layer, with their sessions
      parameters: [*user]
      responses: *deleted
  /memory/{userId}/{id}:
    get:
      summary: Read a memory
      parameters:
        - *user
        - &id { name: id, in: path, required: true, schema: *string }
      responses:
        "200":
          description: The memory
          content: { application/json: { schema: *memory } }
        default: *error
    patch:
      summary: Change a memory
      parameters: [*user, *id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                text: *text
                at: { type: string, format: date-time }
                metadata: { type: object }
      responses:
        "200":
          description: The memory
          content: { application/json: { schema: *memory } }
        default: *error
    delete:
      summary: Erase a memory
      parameters: [*user, *id]
      responses: *deleted
  /graph/{userId}/facts:
    post:
      summary: Add a fact
      parameters: [*user]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [subject, relation, object]
              properties:
                subject: *text
                relation: *text
                object: *text
                since: &when { type: string, description: "A year, a month, a day or an instant" }
                until: *when
                exclusive: { type: boolean, description: It ends what held before in this relation }
      responses:
        "200":
          description: The fact, as it is now believed
          content:
            application/json:
              schema: &fact
                type: object
                required: [id, subject, relation, object, validFrom, validTo, recordedAt, supersededAt]
                properties:
                  id: *string
                  subject: *string
                  relation: *string
                  object: *string
                  validFrom: *time
                  validTo: { anyOf: [*time, { type: "null" }] }
                  recordedAt: *time
                  supersededAt: { anyOf: [*time, { type: "null" }] }
        default: *error
    get:
      summary: Find the facts that hold now, or held at a time
      parameters:
        - *user
        - { name: about, in: query, schema: *string }
        - { name: asOf, in: query, schema: *when }
        - &knownAt { name: knownAt, in: query, schema: *when }
        - *query
        - *limit
        - *offset
      responses:
        "200":
          description: The facts
          content:
            application/json:
              schema:
                type: array
                items: *fact
        default: *error
  /graph/{userId}/facts/{id}:
    delete:
      summary: Erase a fact
      parameters: [*user, *id]
      responses: *deleted
  /graph/{userId}/entities:
    get:
      summary: List the entities
      parameters: [*user, *limit, *offset]
      responses:
        "200":
          description: The entities
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [id, name, kind, aliases]
                  properties:
                    id: *string
                    name: *string
                    kind: *nullable
                    aliases: *strings
        default: *error
  /graph/{userId}/entities/{id}:
    delete:
      summary: Erase an entity and its facts
      parameters: [*user, *id]
      responses: *deleted
  /graph/{userId}/entities/{id}/timeline:
    get:
      summary: List all that has held of an entity, given its id or name
      parameters: [*user, *id, *knownAt, *query, *limit, *offset]
      responses:
        "200":
          description: The facts, oldest first
          content:
            application/json:
              schema:
                type: array
                items: *fact
        default: *error
info:
  title: chat_api
  version: v1
  description: Chat, streaming, tools, prompt templates and memory, over one table of sessions.
