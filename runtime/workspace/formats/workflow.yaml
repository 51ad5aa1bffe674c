title: A stipule workflow
type: object
required: [steps]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  id: {description: "Its name, if not the file's.", type: string}
  description: {$ref: "#/definitions/text"}
  input_schema: {$ref: "#/definitions/schema"}
  input_labels:
    description: What the flow check assumes of the input. Write `[]` if it is trusted.
    type: array
    items: {enum: [untrusted, private]}
    default: [untrusted]
  output_schema: {$ref: "#/definitions/schema"}
  output: {description: "Any value, with expressions in it."}
  budget: {$ref: "#/definitions/budget"}
  rollout_key: {description: "An expression over `input`. Runs that share it get the same version in a rollout."}
  steps:
    type: object
    minProperties: 1
    propertyNames: {pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
    additionalProperties:
      type: object
      oneOf: [{required: [skill]}, {required: [call]}, {required: [value]}, {required: [approval]}, {required: [workflow]}, {required: [route]},
        {required: [prompt]}, {required: [language_skills]}]
      additionalProperties: false
      properties:
        skill: {description: "Runs a skill: `id` or `id@range`.", type: string}
        value: {description: Computes a value.}
        with: {description: "The input: a map, or one expression."}
        needs: {$ref: "#/definitions/names"}
        when: {$ref: "#/definitions/condition"}
        for_each: {description: Runs once for each `item` of this list., type: [string, array]}
        concurrency: {description: How many items run at once., type: integer, minimum: 1, default: 8}
        on_error: {description: Whether the run goes on after this step fails., enum: [fail, continue], default: fail}
        model: {$ref: "#/definitions/model"}
        max_turns: {$ref: "#/definitions/max_turns"}
        max_tool_result_bytes: {$ref: "#/definitions/max_tool_result_bytes"}
        repairs: {$ref: "#/definitions/repairs"}
        cache: {$ref: "#/definitions/duration"}
        call: {description: Calls a capability., type: string}
        approval: {description: Waits for a person to approve this., type: string}
        approvers: {$ref: "#/definitions/names"}
        workflow: {description: Runs another workflow., type: string}
        prompt: {description: "Takes one agent turn. It may name skills as $name, /name or @skills:ADDRESS.", type: string}
        capabilities: {$ref: "#/definitions/names"}
        output_schema: {$ref: "#/definitions/schema"}
        language_skills:
          description: Resolves the skills for a stack, for every model step downstream.
          type: object
          required: [context]
          additionalProperties: false
          properties: {context: {description: A file whose frontmatter has `tech_stack`., type: string}, settings: {type: string}}
        specialization:
          description: Adds an advisory block for a role to the system prompt.
          type: object
          required: [role]
          additionalProperties: false
          properties: {role: {type: string}, templates: {$ref: "#/definitions/names"}, path: {type: string}, testing_mode: {type: string}}
        route:
          description: Runs the one of several skills that suits the input.
          type: object
          required: [among]
          additionalProperties: false
          properties: {among: {type: string}, max_risk: {$ref: "#/definitions/risk"}}
        repeat:
          description: Runs again until a condition holds of `output`.
          type: object
          required: [until, max]
          additionalProperties: false
          properties: {until: {$ref: "#/definitions/condition"}, max: {type: integer, minimum: 1}, on_max: {enum: [fail, last]}}
        retry:
          type: object
          required: [attempts]
          additionalProperties: false
          properties: {attempts: {type: integer, minimum: 1}, delay: {$ref: "#/definitions/duration"}}
        timeout: {$ref: "#/definitions/duration"}
        budget: {$ref: "#/definitions/budget"}
        scope: {description: "Arguments to pin, by capability.", type: object, additionalProperties: {type: object}}
        accept_flow: {description: Why the flow check need not hold here., type: string}
