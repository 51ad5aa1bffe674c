models:
  default: {provider: registered}
capabilities:
  tickets.read:
    risk: read_only
    registered: true
    input_schema: {type: object, required: [id], properties: {id: {type: string}}}
    output_schema: {type: object, required: [subject], properties: {subject: {type: string}}}
policy:
  - allow: tickets.read
