title: A stipule workflow
type: object
required: [steps]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  id: {description: "The workflow's name. The default is the file name.", type: string}
  description: {$ref: "#/definitions/text"}
  input_schema: {$ref: "#/definitions/schema"}
  input_labels:
    description: The labels that the flow check gives the input. Write `[]` if the input is trusted.
    type: array
    items: {enum: [untrusted, private]}
    default: [untrusted]
  output_schema: {$ref: "#/definitions/schema"}
  output: {description: "The workflow's result. It can be any value, and can contain expressions."}
  budget: {$ref: "#/definitions/budget"}
  rollout_key:
    description: >-
      An expression over `input`. Runs with the same key use the same version in a rollout.
  concurrency:
    description: Makes the runs of this workflow that have the same key take turns.
    type: object
    additionalProperties: false
    properties:
      key:
        description: An expression over `input`. Without it, all runs of the workflow take turns.
        type: [string, number]
      limit:
        description: How many runs with one key may have their turn at once.
        type: integer
        minimum: 1
        default: 1
      when_busy:
        description: Whether a run beyond the limit waits for its turn or is refused.
        enum: [queue, reject]
        default: queue
  steps:
    type: object
    minProperties: 1
    propertyNames: {pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
    additionalProperties:
      type: object
      oneOf: [{required: [skill]}, {required: [call]}, {required: [value]}, {required: [approval]}, {required: [workflow]}, {required: [route]},
        {required: [prompt]}, {required: [language_skills]}, {required: [assert]}, {required: [wait, timeout]}, {required: [sleep]}]
      additionalProperties: false
      properties:
        skill: {description: "Runs a skill: `id` or `id@range`.", type: string}
        value: {description: Computes a value.}
        assert: {description: Fails the step unless this condition is true., type: [string, boolean]}
        message: {description: The error message of an `assert` that fails., type: string}
        with: {description: "The input: a map, or one expression."}
        needs: {$ref: "#/definitions/names"}
        when: {$ref: "#/definitions/condition"}
        for_each: {description: Runs once for each `item` of this list., type: [string, array]}
        concurrency:
          description: How many items run at once. An item that waits does not count, unless this is 1.
          type: integer
          minimum: 1
          default: 8
        on_error:
          description: Whether the run continues after this step fails.
          enum: [fail, continue]
          default: fail
        model: {$ref: "#/definitions/model"}
        max_turns: {$ref: "#/definitions/max_turns"}
        max_tool_result_bytes: {$ref: "#/definitions/max_tool_result_bytes"}
        repairs: {$ref: "#/definitions/repairs"}
        cache: {$ref: "#/definitions/duration"}
        call: {description: Calls a capability., type: string}
        approval: {description: Waits for human approval of this request., type: string}
        approvers: {$ref: "#/definitions/names"}
        show: {description: "The values that an approval shows, by their labels.", type: object}
        edit:
          description: A value that the approver may correct. Later steps read it as `output.value`.
          type: object
          required: [value, schema]
          additionalProperties: false
          properties:
            value: {description: The value that is proposed.}
            schema: {$ref: "#/definitions/schema"}
        wait:
          description: Waits for an event with this name and key. The step also needs a `timeout`.
          type: object
          required: [event, key]
          additionalProperties: false
          properties:
            event: {description: "The event's name, such as `customer.replied`.", type: string}
            key: {description: "What the event is about, such as a ticket's id.", type: [string, number]}
            schema: {$ref: "#/definitions/schema"}
        sleep:
          description: Waits for a duration such as `2h`, or `until` a time.
          type: [string, object]
          required: [until]
          additionalProperties: false
          properties:
            until: {description: "A time with an offset, a date, or an expression that gives one.", type: string}
        workflow: {description: Runs another workflow., type: string}
        prompt:
          description: >-
            Runs one agent turn. The prompt can refer to skills as $name, /name or @skills:ADDRESS.
          type: string
        capabilities: {$ref: "#/definitions/names"}
        skills: {$ref: "#/definitions/names"}
        output_schema: {$ref: "#/definitions/schema"}
        language_skills:
          description: >-
            Resolves the language skills for a tech stack. Every downstream model step uses them.
          type: object
          oneOf: [{required: [stack]}, {required: [context]}]
          additionalProperties: false
          properties:
            stack: {description: "The technologies, as a list or a text with commas.", type: [array, string], items: {type: string}}
            context: {description: A file whose frontmatter has `tech_stack`., type: string}
            settings: {type: string}
        specialization:
          description: Adds an advisory block for a role to the system prompt.
          type: object
          required: [role]
          additionalProperties: false
          properties:
            role: {type: string}
            templates: {$ref: "#/definitions/names"}
            stack: {description: "The technologies, in place of the run's stack.", type: [array, string], items: {type: string}}
            path: {type: string}
            testing_mode: {type: string}
        route:
          description: Chooses the skill that best matches the input, and runs it.
          type: object
          required: [among]
          additionalProperties: false
          properties: {among: {type: string}, max_risk: {$ref: "#/definitions/risk"}}
        repeat:
          description: Repeats the step until a condition on `output` is true.
          type: object
          required: [until, max]
          additionalProperties: false
          properties:
            until: {$ref: "#/definitions/condition"}
            max: {type: integer, minimum: 1}
            on_max: {enum: [fail, last]}
        retry:
          type: object
          required: [attempts]
          additionalProperties: false
          properties:
            attempts: {type: integer, minimum: 1}
            delay: {$ref: "#/definitions/duration"}
        timeout: {$ref: "#/definitions/duration"}
        budget: {$ref: "#/definitions/budget"}
        scope:
          description: "Fixed argument values for this step's calls, by capability."
          type: object
          additionalProperties: {type: object}
        accept_flow:
          description: The reason why it is safe to accept a flow check error in this step.
          type: string
