title: A stipule project
type: [object, "null"]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  vars: {description: Values for `vars.NAME` where the environment has none., type: object}
  skill_paths: {$ref: "#/definitions/names"}
  features:
    type: object
    additionalProperties: false
    properties: {skills: {description: "Whether prompts get the catalog, and messages are expanded.", type: [boolean, string]}}
  specializations:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: [boolean, string]}
      budgets:
        description: Tokens, by tier.
        type: object
        propertyNames: {enum: [haiku, sonnet, opus]}
        additionalProperties: {type: object, additionalProperties: false, properties: {soft: {type: integer}, hard: {type: integer}}}
  models:
    description: Models by name. Steps use `default` unless they say otherwise.
    type: object
    additionalProperties:
      type: object
      required: [provider]
      additionalProperties: false
      properties:
        provider: {enum: [anthropic, command, embedded, gemini, openai, openai_compatible, registered]}
        model: {description: "Its name at the provider; for `embedded`, a repository or a folder.", type: string}
        base_url: {description: "The server's address, with its /v1.", type: string}
        api_key_env: {description: The environment variable that holds the key., type: string}
        api_key_command: {description: "A program that prints the key, word by word. It runs again when the key is refused.", type: array, minItems: 1}
        max_tokens: {$ref: "#/definitions/number"}
        temperature: {$ref: "#/definitions/number"}
        timeout: {$ref: "#/definitions/duration"}
        retries: {$ref: "#/definitions/number"}
        concurrency: {$ref: "#/definitions/number"}
        requests_per_minute: {$ref: "#/definitions/number"}
        tier: {description: It sets the budget of a specialization., enum: [haiku, sonnet, opus]}
        stream: {type: [boolean, string]}
        features: {$ref: "#/definitions/names"}
        fallback: {$ref: "#/definitions/names"}
        schema_dialect: {enum: [as_written, openai, azure, anthropic, gemini]}
        schema_with_tools: {description: Whether a schema leaves the model free to call tools., type: boolean}
        max_tokens_field: {enum: [max_tokens, max_completion_tokens]}
        api_key_header: {description: The header that carries the key., type: string}
        headers: {type: object}
        extra_body: {description: Merged into every request's body., type: object}
        command: {description: An agent's program and its arguments., type: array, minItems: 1}
        env: {type: object}
        unconfined: {description: Admits that an agent's own tools bypass policy., const: true}
        price:
          description: US dollars for a million tokens.
          type: object
          required: [input, output]
          additionalProperties: false
          properties:
            input: {type: number}
            output: {type: number}
            cache_read: {type: number}
            cache_write: {type: number}
            long_prompt: {description: The rates of a turn with more input tokens than `above`., type: object, required: [above, input, output]}
  skills:
    description: How skills are run, by id or pattern.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        model: {$ref: "#/definitions/model"}
        max_turns: {$ref: "#/definitions/max_turns"}
        max_tool_result_bytes: {$ref: "#/definitions/max_tool_result_bytes"}
        repairs: {$ref: "#/definitions/repairs"}
        cache: {$ref: "#/definitions/duration"}
  capabilities:
    description: What skills and steps can do to the world, by name.
    type: object
    additionalProperties:
      type: object
      required: [risk]
      oneOf: [{required: [http]}, {required: [command]}, {required: [files]}, {required: [mcp]}, {required: [registered]}]
      additionalProperties: false
      properties:
        description: {$ref: "#/definitions/text"}
        risk: {$ref: "#/definitions/risk"}
        input_schema: {$ref: "#/definitions/schema"}
        output_schema: {$ref: "#/definitions/schema"}
        labels: {type: array, items: {enum: [untrusted, private, outbound]}}
        idempotent: {description: Safe to send again with the same key., type: boolean}
        idempotency_key: {type: string}
        not_applied:
          description: The failures that are known to have had no effect. Any other failed write may be in doubt.
          type: object
          additionalProperties: false
          properties:
            exit_codes: {description: Of a `command`., type: [array, integer, string], items: {type: [integer, string], minimum: 1, maximum: 255}}
            statuses: {description: "Of `http`, or of an MCP server with a `url`.", type: [array, integer, string], items: {type: [integer, string], minimum: 300, maximum: 599}}
            tool_errors: {description: The MCP tool reports an error only if it has done nothing., type: [boolean, string]}
        timeout: {$ref: "#/definitions/duration"}
        http:
          type: object
          required: [url]
          additionalProperties: false
          properties:
            method: {type: string}
            url: {type: string}
            headers: {type: [object, string]}
            query: {type: [object, string]}
            body: {description: It is encoded as the `Content-Type` header says. By default it is the arguments.}
            auth: &auth
              type: object
              oneOf: [{required: [oauth2]}, {required: [basic]}]
              additionalProperties: false
              properties:
                oauth2:
                  description: OAuth 2.0 client credentials.
                  type: object
                  required: [token_url, client_id, client_secret]
                  additionalProperties: false
                  properties:
                    token_url: {type: string}
                    client_id: {type: [string, integer]}
                    client_secret: {type: string}
                    scope: {type: [string, array], items: {type: string}}
                    audience: {type: string}
                    resource: {type: string}
                basic:
                  type: object
                  required: [user]
                  additionalProperties: false
                  properties: {user: {type: [string, integer]}, password: {type: string}}
            paginate:
              description: Joins the items of all pages into one list.
              type: object
              additionalProperties: false
              properties:
                items: {description: An expression for a page's list. By default it is `response.body`., type: string}
                next: {description: "An expression for the next page's cursor or address. Without it, the `Link` header is followed.", type: string}
                param: {description: The parameter that carries the cursor., type: string}
                in: {description: Where that parameter goes., enum: [query, body]}
                max_pages: {$ref: "#/definitions/number"}
            result: {description: "An expression over `response.status`, `response.headers` and `response.body`.", type: [string, object, array]}
            charset: {description: The charset of an answer that names none. By default it is UTF-8., type: string}
        output: {description: "With `text`, the result is a string.", enum: [json, text]}
        command: {description: A program and its arguments. No shell is used., type: array, minItems: 1}
        env: {type: object}
        files:
          type: object
          required: [root, action]
          additionalProperties: false
          properties: {root: {type: string}, action: {enum: [read, list, write]}}
        mcp:
          type: object
          required: [server, tool]
          additionalProperties: false
          properties: {server: {type: string}, tool: {type: string}}
        registered: {description: A program that uses stipule as a library provides it., const: true}
  store:
    description: Where runs are kept, in place of SQLite.
    type: object
    required: [postgres]
    additionalProperties: false
    properties:
      postgres:
        type: object
        required: [url_env]
        additionalProperties: false
        properties: {url_env: {description: The environment variable that holds its URL., type: string}}
  engine:
    description: What places runs with `stipule worker`.
    type: object
    required: [temporal]
    additionalProperties: false
    properties:
      temporal:
        type: object
        required: [address]
        additionalProperties: false
        properties:
          address: {description: "HOST:PORT", type: string}
          namespace: {type: string}
          task_queue: {type: string}
          api_key_env: {description: The environment variable that holds the key., type: string}
          tls:
            type: [boolean, string, object]
            additionalProperties: false
            properties: {ca: {type: string}, cert: {type: string}, key: {type: string}, server_name: {type: string}}
  server:
    type: object
    additionalProperties: false
    properties:
      tokens:
        description: The callers of `stipule serve`.
        type: array
        items:
          type: object
          required: [principal, token_env, may]
          additionalProperties: false
          properties:
            principal: {type: string}
            token_env: {description: The environment variable that holds the token., type: string}
            may: {type: [array, string], items: {enum: [run, read, approve, feedback, rollout]}}
  mcp_servers:
    type: object
    additionalProperties:
      type: object
      oneOf: [{required: [command]}, {required: [url]}]
      additionalProperties: false
      properties: {command: {type: array, minItems: 1}, env: {type: object}, url: {type: string}, headers: {type: object}, auth: *auth}
  policy:
    description: A matching `deny` wins; else the first matching `allow` decides; else the call is denied.
    type: array
    items:
      type: object
      oneOf: [{required: [allow]}, {required: [deny]}]
      additionalProperties: false
      properties:
        allow: {$ref: "#/definitions/names"}
        deny: {$ref: "#/definitions/names"}
        skills: {$ref: "#/definitions/names"}
        workflows: {$ref: "#/definitions/names"}
        principals: {$ref: "#/definitions/names"}
        when: {$ref: "#/definitions/condition"}
        max_calls: {description: In one run., type: integer, minimum: 0}
        approval: {description: A person must approve each call., type: boolean}
        approvers: {$ref: "#/definitions/names"}
