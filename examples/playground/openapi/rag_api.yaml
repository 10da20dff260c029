# Continues common.yaml.
  /api/rag/documents:
    get:
      summary: List the documents
      responses:
        "200":
          description: Newest first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [documentId, title, chunkCount, ingestedAt, source]
                  properties:
                    documentId: { type: string, pattern: "^[0-9a-f]{8}$" }
                    title: *string
                    chunkCount: *integer
                    ingestedAt: *time
                    source: *nullable
        default: *error
    post:
      summary: Add a text
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [title, content]
              properties:
                title: *text
                content: *text
                source: *nullable
      responses:
        "200":
          description: The document
          content:
            application/json:
              schema: &document
                type: object
                required: [documentId, title, chunkCount, ingestedAt]
                properties:
                  documentId: { type: string, pattern: "^[0-9a-f]{8}$" }
                  title: *string
                  chunkCount: *integer
                  ingestedAt: *time
        default: *error
  /api/rag/documents/{documentId}:
    delete:
      summary: Delete a document
      parameters:
        - { name: documentId, in: path, required: true, schema: *string }
      responses: *deleted
  /api/rag/files:
    post:
      summary: Add a file of text, Markdown, HTML, PDF, Word, CSV, JSON Lines or code
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file]
              properties:
                file: { type: string, contentMediaType: application/octet-stream }
      responses:
        "200":
          description: The document
          content: { application/json: { schema: *document } }
        default: *error
  /api/rag/search:
    post:
      summary: Find passages, with no model call
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [query]
              properties:
                query: *text
                topK: &topK { type: integer, minimum: 1, maximum: 50, default: 3 }
      responses:
        "200":
          description: Best first
          content:
            application/json:
              schema:
                type: object
                required: [retrievedChunks]
                properties:
                  retrievedChunks: &chunks
                    type: array
                    items:
                      type: object
                      required: [documentId, documentTitle, content, similarityScore, chunkIndex]
                      properties:
                        documentId: *string
                        documentTitle: *string
                        content: *string
                        similarityScore: { type: number }
                        chunkIndex: *integer
        default: *error
  /api/rag/sessions:
    post:
      summary: Create a session
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                model: *model
                sessionId: *newId
                topK: *topK
      responses:
        "201":
          description: The new session
          content:
            application/json:
              schema:
                type: object
                required: [sessionId, topK, createdAt]
                properties:
                  sessionId: *string
                  topK: *integer
                  createdAt: *time
        default: *error
  /api/rag/{sessionId}/query:
    post:
      summary: Ask a question
      parameters: [*session]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [query]
              properties:
                query: *text
      responses:
        "200":
          description: The answer, and the passages that the model was given
          content:
            application/json:
              schema:
                type: object
                required: [answer, retrievedChunks, timestamp]
                properties:
                  answer: *string
                  retrievedChunks: *chunks
                  timestamp: *time
        default: *error
  /api/rag/{sessionId}/events:
    post: *turn
  /api/rag/{sessionId}:
    delete: *deleteSession
info:
  title: rag_api
  version: v1
  description: Documents, and sessions that answer from them.
