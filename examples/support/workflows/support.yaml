description: Triage a ticket, ask about a bug, refund where that is due, and draft a reply.
input_schema: TicketId
budget: {model_calls: 12}

# The messages of one ticket take turns, so that each run sees what the last one has sent.
concurrency: {key: "${{ input.ticket_id }}"}

steps:
  ticket:
    call: support.ticket.read
    with: ${{ input }}

  triage:
    skill: support.triage@^1
    with: ${{ input }}

  # The question is fixed, so no words of a model reach the customer unread.
  details:
    workflow: ask_customer
    when: steps.triage.output.category == 'bug' and not steps.ticket.output.sent
    with:
      ticket_id: ${{ input.ticket_id }}
      text: Which steps lead to the problem, and in which browser?

  # Policy lets small refunds through, and holds larger ones for a person.
  refund:
    call: billing.refund
    when: steps.triage.output.refund
    with:
      ticket_id: ${{ input.ticket_id }}
      charge_id: ${{ steps.triage.output.refund.charge_id }}
      amount: ${{ steps.triage.output.refund.amount }}
    retry: {attempts: 3}
    on_error: continue

  reply:
    skill: support.draft_reply@^1
    with:
      ticket_id: ${{ input.ticket_id }}
      summary: ${{ steps.triage.output.summary }}
      details: ${{ steps.details.output }}
      refunded: ${{ steps.refund.output.amount | default(0) }}

output:
  category: ${{ steps.triage.output.category }}
  urgency: ${{ steps.triage.output.urgency }}
  details: ${{ steps.details.output }}
  refund: ${{ steps.refund.output }}
  reply: ${{ steps.reply.output.reply }}
