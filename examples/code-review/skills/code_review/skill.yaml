id: code.review
version: 1.0.0
description: Review a diff for one kind of problem.
owner: engineering
cost_hint: high
input_schema: schemas/input.json
output_schema: schemas/output.json
prompt: prompt.j2
required_capabilities: [repo.read]
context:
  principles: {file: knowledge/review_principles.md}
