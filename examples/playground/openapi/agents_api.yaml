# Continues common.yaml.
  /api/agents/coordinator:
    post:
      summary: Have a router pick one specialist for a task
      requestBody:
        required: true
        content:
          application/json:
            schema: &task
              type: object
              required: [task]
              properties:
                task: *text
                model: *model
                tools: &tools { type: boolean, description: Give the members the three tools }
      responses:
        "200":
          description: The route and the answer
          content:
            application/json:
              schema:
                type: object
                required: [agentUsed, reasoning, response]
                properties:
                  agentUsed: { enum: [Research, Code, Writing, Data] }
                  reasoning: *string
                  response: *string
                  fallback: &fallback { const: true, description: The model's decision was unusable }
        default: *error
  /api/agents/coordinator/events:
    post:
      summary: The same, as a stream of events
      requestBody:
        required: true
        content: { application/json: { schema: *task } }
      responses: { "200": *events, default: *error }
  /api/agents/orchestrator:
    post:
      summary: Have a planner split a goal, and merge the results
      requestBody:
        required: true
        content:
          application/json:
            schema: &goal
              type: object
              required: [goal]
              properties:
                goal: *text
                model: *model
                tools: *tools
      responses:
        "200":
          description: The results in the plan's order, and the answer
          content:
            application/json:
              schema:
                type: object
                required: [goal, subTaskResults, synthesizedResponse]
                properties:
                  goal: *string
                  subTaskResults:
                    type: array
                    items:
                      type: object
                      required: [subTaskId, agent, description, result]
                      properties:
                        subTaskId: *string
                        agent: { enum: [Researcher, Developer, Analyst, Writer] }
                        description: *string
                        result: *string
                        error: *string
                  synthesizedResponse: *string
                  fallback: *fallback
        default: *error
  /api/agents/orchestrator/events:
    post:
      summary: The same, as a stream of events
      requestBody:
        required: true
        content: { application/json: { schema: *goal } }
      responses: { "200": *events, default: *error }
info:
  title: agents_api
  version: v1
  description: A coordinator and an orchestrator.
