openapi: 3.0.3
info:
  title: allclear
  version: "1"
  description: Read-only. With serve --users, every route but the probes takes basic authentication.
security: [{}, {basic: []}]
paths:
  /v1/drains:
    get:
      summary: Verdicts, newest first, with long lists cut
      parameters:
        - {name: since, in: query, schema: {type: string}, description: "24h, 7d, a date or RFC 3339"}
        - {name: until, in: query, schema: {type: string}, description: "The same; a date includes that day"}
        - {name: state, in: query, schema: {type: string}, description: "States with commas between, or open"}
        - {name: cluster, in: query, schema: {type: string}, description: "The cluster's name"}
        - {name: target, in: query, schema: {type: string}, description: "KIND/NAME or a name"}
        - {name: namespace, in: query, schema: {type: string}, description: "That of the target, or of a workload in the drain"}
        - {name: search, in: query, schema: {type: string}, description: "Part of a target's name or a drain's ID"}
        - {name: workload, in: query, schema: {type: string}, description: "NAME or NAMESPACE/NAME of a workload or its owner; may end in *"}
        - {name: blocker, in: query, schema: {type: string}, description: "A reason, or a budget as NAMESPACE/NAME"}
        - {name: killed, in: query, schema: {type: string}, description: "true for drains with a kill"}
        - {name: harmed, in: query, schema: {type: string}, description: "true for drains that list harm"}
        - {name: zone, in: query, schema: {type: string}, description: "The time zone of since and until; by default the server's"}
        - {name: evidence, in: query, schema: {type: string}, description: "A grade"}
        - {name: by, in: query, schema: {type: string}, description: "Who asked, or the tool"}
        - {name: limit, in: query, schema: {type: string}, description: "100 by default, and at most 1000"}
        - {name: before, in: query, schema: {type: string}, description: "The last ID of the previous page"}
      responses:
        "200":
          description: The verdicts
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Verdict"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/drains/{id}:
    parameters: [{$ref: "#/components/parameters/ID"}]
    get:
      summary: One drain's whole verdict
      responses:
        "200":
          description: The verdict
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Verdict"}
        default: {$ref: "#/components/responses/Error"}
  /v1/drains/{id}/history:
    parameters: [{$ref: "#/components/parameters/ID"}]
    get:
      summary: Where one drain's time went
      responses:
        "200":
          description: The timeline
          content:
            application/json:
              schema:
                type: object
                required: [verdict, steps, holds, hooks]
                properties:
                  verdict: {$ref: "#/components/schemas/Verdict"}
                  steps: {type: array, items: {type: object, required: [state, from, to]}}
                  holds: {type: array, items: {type: object, required: [reason, total, spans]}}
                  hooks: {type: array, items: {type: object, required: [at, stage]}}
        default: {$ref: "#/components/responses/Error"}
  /v1/drains/{id}/log:
    parameters: [{$ref: "#/components/parameters/ID"}]
    get:
      summary: One drain's log, as allclear replay reads it
      responses:
        "200":
          description: An event per line
          content:
            application/jsonl:
              schema: {type: string}
        default: {$ref: "#/components/responses/Error"}
  /v1/rolls:
    get:
      summary: The cluster's rolls, newest first, as allclear roll list -o json prints them
      parameters:
        - {name: limit, in: query, description: "Rolls on a page; 0 for all", schema: {type: integer, default: 100, minimum: 0}}
        - {name: before, in: query, description: The last ID of the previous page, schema: {type: string}}
        - {name: id, in: query, description: "In place of a page, the roll with this ID or name", schema: {type: string}}
        - {name: drain, in: query, description: "In place of a page, the rolls that had this drain, among the last 50 to open before it ended", schema: {type: string}}
      responses:
        "200": {description: An array of rolls}
        default: {$ref: "#/components/responses/Error"}
  /v1/reasons:
    get:
      summary: What each blocker's reason means, and what helps
      responses: {"200": {description: An object with the reasons as its keys}}
  /v1/events:
    get:
      summary: Each change of state from now on
      responses:
        "200":
          description: Server-sent events, each with a verdict as its data. Nothing is replayed after a reconnect.
          content:
            text/event-stream:
              schema: {type: string}
  /metrics:
    get:
      summary: Prometheus metrics
      responses: {"200": {description: The metrics}}
  /healthz:
    get:
      summary: Whether the process is alive
      security: []
      responses: {"200": {description: Alive}, "503": {description: Its connection to NATS is closed for good}}
  /readyz:
    get:
      summary: Whether the replica could act, whether or not it does
      security: []
      responses: {"200": {description: Ready}, "503": {description: The cause}}
components:
  securitySchemes:
    basic: {type: http, scheme: basic}
  parameters:
    ID: {name: id, in: path, required: true, schema: {type: string}}
  responses:
    Error:
      description: 400 for a bad query, 404 for an unknown drain or roll, 503 while the store cannot be read
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
  schemas:
    Evidence: {type: string, enum: [confirmed, attested, presumed]}
    Verdict:
      type: object
      required: [id, cluster, target, state, subject, startedAt, nodeChecked, workloads, blockers]
      properties:
        id: {type: string}
        cluster: {type: string}
        target:
          type: object
          required: [kind, name]
          properties: {kind: {type: string}, namespace: {type: string}, name: {type: string}}
        state: {type: string, enum: [draining, waiting, complete, timed_out, cancelled, failed]}
        subject: {type: string}
        evidence: {$ref: "#/components/schemas/Evidence"}
        reason: {type: string}
        startedAt: {type: string, format: date-time}
        endedAt: {type: string, format: date-time}
        nodeChecked: {type: boolean}
        uncounted: {type: boolean}
        heard: {type: string, description: "How a node's drain heard from the machine: list, stop, lease, client or readiness"}
        by: {type: string}
        tool: {type: string}
        truncated: {type: boolean}
        workloads:
          type: array
          items:
            type: object
            required: [uid, namespace, name, status]
            properties:
              uid: {type: string}
              namespace: {type: string}
              name: {type: string}
              status: {type: string, enum: [running, stopping, stopped, unverified, ignored]}
              evidence: {$ref: "#/components/schemas/Evidence"}
              killed: {type: boolean}
              exitCode: {type: integer}
        blockers:
          type: array
          items:
            type: object
            required: [reason, message]
            properties:
              reason: {type: string}
              workload: {type: string}
              subject: {type: string}
              message: {type: string}
