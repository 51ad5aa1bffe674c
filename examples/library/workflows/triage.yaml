input_schema: {type: object, required: [id], properties: {id: {type: string}}}
steps:
  ticket:
    call: tickets.read
    with: ${{ input }}
  urgency:
    skill: urgency
    with: ${{ steps.ticket.output }}
output: ${{ steps.urgency.output }}
