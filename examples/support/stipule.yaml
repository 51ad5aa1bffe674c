vars:
  MODEL_URL: http://localhost:11434/v1
  MODEL: llama3.2

models:
  default:
    provider: openai_compatible
    base_url: ${{ vars.MODEL_URL }}
    model: ${{ vars.MODEL }}

triggers:
  # The helpdesk posts to /hooks/message when a customer writes about a ticket,
  message:
    webhook: {verify: standard, secret: "${{ secrets.HELPDESK_SECRET }}"}
    workflow: support
    with: {ticket_id: "${{ trigger.body.ticket_id }}"}
  # and to /hooks/reply when they answer a question of ours.
  reply:
    webhook: {verify: standard, secret: "${{ secrets.HELPDESK_SECRET }}"}
    event: customer.replied
    key: ${{ trigger.body.ticket_id }}
    with: {text: "${{ trigger.body.text }}"}

# To adopt this, bind these four to your own helpdesk and billing.
capabilities:
  support.ticket.read:
    description: Read one support ticket.
    risk: read_only
    labels: [untrusted]
    input_schema: TicketId
    output_schema: Ticket
    command: [python3, tools/helpdesk.py, ticket]
  support.ticket.send:
    description: Send a message to the customer who opened a ticket.
    risk: write
    idempotent: true
    labels: [outbound]
    input_schema: Message
    command: [python3, tools/helpdesk.py, send]
    not_applied: {exit_codes: [2]}
  customer.profile.read:
    description: Read the profile and recent charges of the customer who opened a ticket.
    risk: read_only
    labels: [private]
    input_schema: TicketId
    output_schema: Customer
    command: [python3, tools/helpdesk.py, customer]
  billing.refund:
    description: Refund part or all of a charge.
    risk: write
    idempotent: true
    idempotency_key: refund-${{ args.ticket_id }}
    input_schema: Refund
    output_schema: Receipt
    command: [python3, tools/helpdesk.py, refund]
    # The tool exits with 2 when it refuses a refund. After any other failure, money may have moved.
    not_applied: {exit_codes: [2]}

policy:
  - {allow: [support.ticket.read, customer.profile.read], skills: [support.*]}
  - {allow: support.ticket.read, workflows: [support]}
  - {allow: support.ticket.send, max_calls: 2}
  - {allow: billing.refund, when: args.amount <= 50, max_calls: 1}
  - {allow: billing.refund, approval: true, max_calls: 1}
