id: support.triage
version: 1.0.0
description: Sort a ticket, rate its urgency, and say whether a refund is due.
owner: support
input_schema: TicketId
output_schema:
  type: object
  required: [summary, category, urgency, refund]
  properties:
    summary: {type: string, maxLength: 300, description: What the customer wants.}
    category: {enum: [billing, bug, account, question]}
    urgency: {enum: [low, normal, high]}
    refund:
      type: [object, "null"]
      required: [charge_id, amount]
      properties:
        charge_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
required_capabilities: [support.ticket.read, customer.profile.read]
context:
  guide: {file: knowledge/triage.md}
  customer: {call: customer.profile.read, with: "${{ input }}"}
  ticket: {call: support.ticket.read, with: "${{ input }}"}
