id: stack
version: 1.0.0
description: Decide which part of the product a task belongs to, and what that is built with.
input_schema:
  type: object
  required: [task]
  properties:
    task: {type: string}
output_schema:
  type: object
  required: [part, tech_stack]
  properties:
    part: {enum: [api, web, cli]}
    tech_stack: {type: array, minItems: 1, items: {enum: [python, fastapi, typescript, react, go]}}
