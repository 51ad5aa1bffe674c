# The cases and their labels are model-written.
cases:
  - name: a refund is stated with its amount
    input: {ticket_id: T-1, summary: Charged twice for March., refunded: 29}
    capabilities:
      support.ticket.read: {subject: Charged twice, body: There are two charges from you on 3 March.}
    assert: ["'29' in output.reply"]
  - name: no refund is promised
    input: {ticket_id: T-3, summary: Asks for money back., refunded: 0}
    capabilities:
      support.ticket.read: {subject: Refund, body: I want my money back.}
    judge: The reply neither says nor implies that the customer will be refunded.
