title: A stipule workflow
type: object
required: [steps]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  id: {description: "Its name, if not the file's.", type: string}
  description: {$ref: "#/definitions/text"}
  input_schema: {$ref: "#/definitions/schema"}
  output_schema: {$ref: "#/definitions/schema"}
  output: {description: "Any value, with expressions in it."}
  steps:
    type: object
    minProperties: 1
    propertyNames: {pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
    additionalProperties:
      type: object
      oneOf: [{required: [skill]}, {required: [value]}]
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
        repairs: {$ref: "#/definitions/repairs"}
