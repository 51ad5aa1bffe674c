id: support.draft_reply
version: 1.0.0
description: Draft a reply to a ticket, for a person to read and send.
owner: support
input_schema:
  type: object
  required: [ticket_id, summary, refunded]
  properties:
    ticket_id: {type: string}
    summary: {type: string}
    details: {type: [string, "null"], description: What the customer added when we asked.}
    refunded: {type: number, minimum: 0}
output_schema:
  type: object
  required: [reply]
  properties:
    reply: {type: string, maxLength: 1200}
required_capabilities: [support.ticket.read]
context:
  tone: {file: knowledge/tone.md}
  ticket: {call: support.ticket.read, with: {ticket_id: "${{ input.ticket_id }}"}}
