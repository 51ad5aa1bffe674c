title: A stipule project
type: [object, "null"]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  vars:
    description: Default values for `vars.NAME`. An environment variable overrides its default.
    type: object
  skill_paths: {$ref: "#/definitions/names"}
  catalog_tokens:
    description: The maximum number of tokens that the catalog of skills takes in a prompt.
    type: [integer, string]
    minimum: 200
    default: 4000
  chat:
    description: What the model can do in `stipule chat`.
    type: object
    additionalProperties: false
    properties:
      capabilities:
        description: The capabilities that the model is offered as tools. Policy must allow each.
        type: array
        items: {type: string}
      input_labels:
        description: The labels that the flow check gives each message. Write `[]` if messages are trusted.
        type: array
        items: {enum: [untrusted, private]}
        default: [untrusted]
      accept_flow:
        description: The reason why it is safe to accept a flow check error in chat.
        type: string
  features:
    type: object
    additionalProperties: false
    properties:
      skills:
        description: >-
          Whether prompts include the skill catalog, and skill references in messages are expanded.
        type: [boolean, string]
  triggers:
    description: What starts runs and sends events while `stipule serve` runs, by name.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        schedule:
          description: A cron line, or a cron line with its time zone.
          type: [object, string]
          required: [cron]
          additionalProperties: false
          properties:
            cron: {description: "`MINUTE HOUR DAY MONTH WEEKDAY`, such as `30 2 * * MON-FRI`.", type: string}
            timezone: {description: "An IANA name, such as `Europe/Berlin`.", type: string, default: UTC}
        webhook:
          description: How the requests to `POST /hooks/NAME` are verified.
          type: object
          required: [verify, secret]
          additionalProperties: false
          properties:
            verify: {enum: [standard, github, stripe, slack, token]}
            secret: {description: "The secret, written as `${{ secrets.NAME }}`.", type: string}
            header: {description: "For `token`, the header that has it.", type: string}
        folder:
          description: A folder in which each new file fires the trigger.
          type: [object, string]
          required: [path]
          additionalProperties: false
          properties:
            path: {description: "The folder, from the project's root.", type: string}
            glob:
              description: The files to take, in any letter case. It is one pattern or several.
              type: [string, array]
              items: {type: string}
              default: "*"
            settle: {description: How long a file must stay the same., type: string, default: 2s}
        when:
          description: A condition over `trigger`. A firing does nothing unless it holds.
          type: [string, boolean]
        workflow: {description: The workflow to start., type: string}
        event: {description: The event to send., type: string}
        key: {description: The key of the event., type: [string, number]}
        with: {description: "The run's input, or the event's data."}
  specializations:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: [boolean, string]}
      budgets:
        description: The token budget for each model tier.
        type: object
        propertyNames: {enum: [haiku, sonnet, opus]}
        additionalProperties:
          type: object
          additionalProperties: false
          properties: {soft: {type: integer}, hard: {type: integer}}
  models:
    description: Models by name. Steps use `default` unless they set `model`.
    type: object
    additionalProperties:
      type: object
      required: [provider]
      additionalProperties: false
      properties:
        provider:
          enum: [anthropic, command, embedded, gemini, openai, openai_compatible, registered]
        model:
          description: >-
            The provider's name for the model. For `embedded`, a Hugging Face repository or a
            folder.
          type: string
        base_url: {description: "The server's base URL, including /v1.", type: string}
        api_key_env:
          description: The environment variable that contains the API key.
          type: string
        api_key_command:
          description: >-
            A command that prints the API key, written as a list. It runs again when the key is
            rejected.
          type: array
          minItems: 1
        max_tokens: {$ref: "#/definitions/number"}
        temperature: {$ref: "#/definitions/number"}
        timeout: {$ref: "#/definitions/duration"}
        retries: {$ref: "#/definitions/number"}
        concurrency: {$ref: "#/definitions/number"}
        requests_per_minute: {$ref: "#/definitions/number"}
        tier:
          description: Selects the token budget of a specialization.
          enum: [haiku, sonnet, opus]
        stream: {type: [boolean, string]}
        features: {$ref: "#/definitions/names"}
        fallback: {$ref: "#/definitions/names"}
        schema_dialect: {enum: [as_written, openai, azure, anthropic, gemini]}
        schema_with_tools:
          description: Whether the model can call tools in a request that has an output schema.
          type: boolean
        max_tokens_field: {enum: [max_tokens, max_completion_tokens]}
        api_key_header: {description: The HTTP header that the API key is sent in., type: string}
        headers: {type: object}
        extra_body: {description: Merged into every request's body., type: object}
        command: {description: An agent's program and its arguments., type: array, minItems: 1}
        env: {type: object}
        unconfined:
          description: Confirms that the agent's own tools may bypass policy.
          const: true
        price:
          description: US dollars per million tokens.
          type: object
          required: [input, output]
          additionalProperties: false
          properties:
            input: {type: number}
            output: {type: number}
            cache_read: {type: number}
            cache_write: {type: number}
            long_prompt:
              description: The prices for a turn with more input tokens than `above`.
              type: object
              required: [above, input, output]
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
    description: The external operations that skills and steps can call, by name.
    type: object
    additionalProperties:
      type: object
      required: [risk]
      oneOf: [{required: [http]}, {required: [command]}, {required: [files]}, {required: [scripts]}, {required: [mcp]}, {required: [registered]}]
      additionalProperties: false
      properties:
        description: {$ref: "#/definitions/text"}
        risk: {$ref: "#/definitions/risk"}
        input_schema: {$ref: "#/definitions/schema"}
        output_schema: {$ref: "#/definitions/schema"}
        labels: {type: array, items: {enum: [untrusted, private, outbound]}}
        idempotent:
          description: Whether a call is safe to retry with the same idempotency key.
          type: boolean
        idempotency_key: {type: string}
        not_applied:
          description: >-
            The failures that are known to have had no effect. Any other failed write may be in
            doubt.
          type: object
          additionalProperties: false
          properties:
            exit_codes:
              description: The exit codes of a `command` or `scripts` binding.
              type: [array, integer, string]
              items: {type: [integer, string], minimum: 1, maximum: 255}
            statuses:
              description: >-
                The HTTP statuses of an `http` binding, or of an MCP server with a `url`.
              type: [array, integer, string]
              items: {type: [integer, string], minimum: 300, maximum: 599}
            tool_errors:
              description: >-
                Whether an error from the MCP tool always means that the call had no effect.
              type: [boolean, string]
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
            body:
              description: >-
                The request body. The `Content-Type` header selects its encoding. The default is the
                call's arguments.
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
                items:
                  description: >-
                    An expression for the list of items in a page. The default is `response.body`.
                  type: string
                next:
                  description: >-
                    An expression for the next page's cursor or address. Without it, the `Link`
                    header is followed.
                  type: string
                param:
                  description: The request parameter that the cursor is sent in.
                  type: string
                in: {description: Where the cursor parameter is sent., enum: [query, body]}
                max_pages: {$ref: "#/definitions/number"}
            result:
              description: >-
                An expression over `response.status`, `response.headers` and `response.body`.
              type: [string, object, array]
            charset:
              description: >-
                The charset of a response that does not declare one. The default is UTF-8.
              type: string
        output:
          description: With `text`, the result is a string. With `file`, it is a file.
          enum: [json, text, file]
        command:
          description: A program and its arguments. No shell is used.
          type: array
          minItems: 1
        env: {type: object}
        files:
          type: object
          required: [root, action]
          additionalProperties: false
          properties:
            root: {type: string}
            action: {enum: [read, read_file, list, search, write, write_file, append, move]}
        scripts:
          description: Runs the calling skill's own scripts, confined by the operating system.
          type: object
          additionalProperties: false
          properties:
            unconfined:
              description: With `true`, scripts can reach the network and all of your files.
              type: boolean
        mcp:
          type: object
          required: [server, tool]
          additionalProperties: false
          properties: {server: {type: string}, tool: {type: string}}
        registered:
          description: The capability is provided by a program that uses stipule as a library.
          const: true
  store:
    description: The database that stores runs. The default is SQLite.
    type: object
    required: [postgres]
    additionalProperties: false
    properties:
      postgres:
        type: object
        required: [url_env]
        additionalProperties: false
        properties:
          url_env:
            description: The environment variable that contains the PostgreSQL URL.
            type: string
  engine:
    description: The engine that assigns runs to `stipule worker` processes.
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
          api_key_env:
            description: The environment variable that contains the API key.
            type: string
          tls:
            type: [boolean, string, object]
            additionalProperties: false
            properties:
              ca: {type: string}
              cert: {type: string}
              key: {type: string}
              server_name: {type: string}
  server:
    type: object
    additionalProperties: false
    properties:
      public_url:
        description: The address at which people reach the server. The links in notices start with it.
        type: string
      tokens:
        description: The tokens that callers use to authenticate to `stipule serve`.
        type: array
        items:
          type: object
          required: [principal, token_env, may]
          additionalProperties: false
          properties:
            principal: {type: string}
            token_env:
              description: The environment variable that contains the token.
              type: string
            may: {type: [array, string], items: {enum: [run, read, approve, event, feedback, rollout]}}
  notify:
    description: Where to send notices, and of what.
    type: array
    items:
      type: object
      required: ["on"]
      oneOf: [{required: [webhook]}, {required: [slack]}]
      additionalProperties: false
      properties:
        "on":
          type: [array, string]
          minItems: 1
          items: {enum: [approval, in_doubt, run_failed, run_succeeded, rollback]}
        webhook:
          description: An address that takes Standard Webhooks.
          type: object
          required: [url, secret]
          additionalProperties: false
          properties:
            url: {type: string}
            secret:
              description: A `${{ secrets.NAME }}`, or a list of them while a key is replaced.
              type: [string, array]
              items: {type: string}
        slack:
          description: One of Slack's incoming webhooks.
          type: object
          required: [url]
          additionalProperties: false
          properties:
            url: {description: "The URL, as `${{ secrets.NAME }}`.", type: string}
  mcp_servers:
    type: object
    additionalProperties:
      type: object
      oneOf: [{required: [command]}, {required: [url]}]
      additionalProperties: false
      properties:
        command: {type: array, minItems: 1}
        env: {type: object}
        url: {type: string}
        headers: {type: object}
        auth: *auth
  policy:
    description: >-
      Permission rules. A matching `deny` always wins. Otherwise the first matching `allow` applies.
      A call that matches no rule is denied.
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
        max_calls:
          description: The maximum number of calls that this rule allows in one run.
          type: integer
          minimum: 0
        approval: {description: A person must approve each call., type: boolean}
        approvers: {$ref: "#/definitions/names"}
