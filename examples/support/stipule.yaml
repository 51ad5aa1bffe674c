vars:
  MODEL_URL: http://localhost:11434/v1
  MODEL: llama3.2

models:
  default:
    provider: openai_compatible
    base_url: ${{ vars.MODEL_URL }}
    model: ${{ vars.MODEL }}

# To adopt this, bind these three to your own helpdesk and billing. Nothing else needs to change.
capabilities:
  support.ticket.read:
    description: Read one support ticket.
    risk: read_only
    labels: [untrusted]
    input_schema: TicketId
    output_schema: Ticket
    command: [python3, tools/helpdesk.py, ticket]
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
  - {allow: billing.refund, when: args.amount <= 50, max_calls: 1}
  - {allow: billing.refund, approval: true, max_calls: 1}
