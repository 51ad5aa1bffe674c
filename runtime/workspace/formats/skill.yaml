title: A stipule skill
type: object
required: [id, version]
if: {required: [mode], properties: {mode: {const: text}}}
else: {required: [input_schema, output_schema]}
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  id:
    description: The skill's name. Dots separate its words.
    type: string
    pattern: "^[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*$"
  version: {description: A semantic version. 2.1 means 2.1.0., type: [string, number]}
  description: {$ref: "#/definitions/text"}
  owner: {$ref: "#/definitions/text"}
  risk: {$ref: "#/definitions/risk"}
  mode:
    description: >-
      With `text`, the skill takes `{task}` and returns `{text}` as a plain SKILL.md does, and has no
      schemas of its own.
    enum: [json, text]
    default: json
  input_schema: {$ref: "#/definitions/schema"}
  output_schema: {$ref: "#/definitions/schema"}
  instructions:
    description: A file of literal text for the system prompt.
    type: string
    default: instructions.md
  prompt:
    description: A template file for the user message. It can read `input` and `context`.
    type: string
  context:
    description: Data that is loaded before the model is called, by name.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        file: {description: A file in the skill's folder., type: string}
        call: {description: The capability to call for this data., type: string}
        with: {description: "The call's arguments. Expressions can read `input`."}
  examples:
    description: Example inputs and outputs that are shown to the model.
    type: array
    items:
      type: object
      required: [input, output]
      additionalProperties: false
      properties: {input: {}, output: {}}
  required_capabilities: {$ref: "#/definitions/names"}
  tools: {$ref: "#/definitions/names"}
  requires_approval: {$ref: "#/definitions/names"}
  model_features: {$ref: "#/definitions/names"}
  cost_hint: {enum: [low, medium, high]}
  evals: {description: The file of eval cases., type: string, default: evals/cases.yaml}
