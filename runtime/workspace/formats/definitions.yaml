format: {description: The version of this file's format., const: 1}
text: {type: [string, number, boolean]}
names:
  anyOf: [{type: string}, {type: array, items: {type: string}}]
schema:
  description: A JSON Schema, a file path, or the name of a file in a `schemas` folder.
  type: [object, boolean, string]
condition:
  description: An expression, with or without its `${{ }}`.
  type: [string, boolean]
duration: {description: "A duration such as 250ms, 30s or 24h.", type: string, pattern: "^[0-9$]"}
risk:
  description: The highest level of risk that a call can have.
  enum: [read_only, write, destructive, READ_ONLY, WRITE, DESTRUCTIVE]
model: {description: The name of a model in stipule.yaml., type: string}
max_turns:
  description: The maximum number of model turns in one step.
  type: integer
  minimum: 1
  default: 16
max_tool_result_bytes:
  description: The maximum number of bytes of a tool result that the model receives.
  type: integer
  minimum: 1
  default: 80000
repairs:
  description: The maximum number of times that the model is asked to fix an invalid answer.
  type: integer
  minimum: 0
  default: 2
budget:
  description: Usage limits. No new model turn starts after a limit is reached.
  type: object
  additionalProperties: false
  properties: {usd: {type: number}, tokens: {type: integer}, model_calls: {type: integer}}
number: {description: "A number, or an expression over `vars`.", type: [number, string]}
