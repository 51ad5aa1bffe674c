description: Triage a ticket, refund where that is due, and draft a reply.
input_schema: TicketId
budget: {model_calls: 12}

steps:
  triage:
    skill: support.triage@^1
    with: ${{ input }}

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
      refunded: ${{ steps.refund.output.amount | default(0) }}

output:
  category: ${{ steps.triage.output.category }}
  urgency: ${{ steps.triage.output.urgency }}
  refund: ${{ steps.refund.output }}
  reply: ${{ steps.reply.output.reply }}
