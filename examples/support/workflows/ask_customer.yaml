description: Ask the customer a question, and remind them once. Returns their answer, or null.
input_schema: Message

steps:
  ask:
    call: support.ticket.send
    with: ${{ input }}

  answer:
    needs: [ask]
    wait: {event: customer.replied, key: "${{ input.ticket_id }}", schema: Reply}
    timeout: 3d
    on_error: continue

  remind:
    when: steps.answer.status == 'failed'
    call: support.ticket.send
    with:
      ticket_id: ${{ input.ticket_id }}
      text: We have not heard from you yet. ${{ input.text }}

  late_answer:
    when: steps.remind.status == 'succeeded'
    wait: {event: customer.replied, key: "${{ input.ticket_id }}", schema: Reply}
    timeout: 3d
    on_error: continue

output: ${{ steps.answer.output.text | default(steps.late_answer.output.text) }}
