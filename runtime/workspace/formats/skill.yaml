title: A stipule skill
type: object
required: [id, version, input_schema, output_schema]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  id: {description: Words joined by dots., type: string, pattern: "^[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*$"}
  version: {description: A semantic version. 2.1 is 2.1.0., type: [string, number]}
  description: {$ref: "#/definitions/text"}
  owner: {$ref: "#/definitions/text"}
  risk: {$ref: "#/definitions/risk"}
  input_schema: {$ref: "#/definitions/schema"}
  output_schema: {$ref: "#/definitions/schema"}
  instructions: {description: A file of literal text for the system prompt., type: string, default: instructions.md}
  prompt: {description: A template file over `input` and `context` for the user's turn., type: string}
  context:
    description: Material that is gathered before the model is asked, by name.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        file: {description: A file in the skill's folder., type: string}
        call: {description: A capability whose result it is., type: string}
        with: {description: "The call's arguments, over `input`."}
  examples:
    description: Worked turns.
    type: array
    items: {type: object, required: [input, output], additionalProperties: false, properties: {input: {}, output: {}}}
  required_capabilities: {$ref: "#/definitions/names"}
  tools: {$ref: "#/definitions/names"}
  requires_approval: {$ref: "#/definitions/names"}
  model_features: {$ref: "#/definitions/names"}
  cost_hint: {enum: [low, medium, high]}
  evals: {description: The file of eval cases., type: string, default: evals/cases.yaml}
