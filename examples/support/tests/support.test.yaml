workflow: support

# Every case has these fixtures, unless it gives its own.
capabilities:
  support.ticket.read: {subject: Help, body: Something is wrong.}
  customer.profile.read: {name: Ana Silva, plan: team, charges: []}
  support.ticket.send: {}
steps:
  reply: {output: {reply: Thank you for writing to us.}}

cases:
  - name: a question gets only a reply
    input: {ticket_id: T-1}
    steps:
      triage:
        output: {summary: Asks how to export., category: question, urgency: low, refund: null}
    expect:
      steps: {details: skipped, refund: skipped}
      output: {category: question, reply: Thank you for writing to us.}

  - name: the details of a bug reach the reply
    input: {ticket_id: T-1}
    steps:
      triage:
        output: {summary: The export fails., category: bug, urgency: high, refund: null}
      details/answer: {output: {text: In Firefox.}, after: 2h}
    expect:
      steps:
        reply: {input: {details: In Firefox., refunded: 0}}

  - name: a small refund needs no approval
    input: {ticket_id: T-2}
    steps:
      triage:
        output:
          summary: Was charged twice.
          category: billing
          urgency: normal
          refund: {charge_id: C-1, amount: 50}
      refund: {output: {charge_id: C-1, amount: 50}}
    expect:
      steps:
        reply: {input: {refunded: 50}}

  - name: a large refund is paid once it is approved
    input: {ticket_id: T-2}
    steps:
      triage: &large_refund
        output:
          summary: Was charged for a year.
          category: billing
          urgency: high
          refund: {charge_id: C-2, amount: 480}
      refund: {approve: true, by: dana, output: {charge_id: C-2, amount: 480}}
    expect:
      output: {refund: {amount: 480}}
    assert:
      - (calls | selectattr('step', 'equalto', 'refund') | first).approved_by == 'dana'

  - name: a rejected refund is not paid, and the reply promises nothing
    input: {ticket_id: T-2}
    steps:
      triage: *large_refund
      refund: {reject: true}
    expect:
      steps:
        refund: {error: {kind: rejected}}
        reply: {input: {refunded: 0}}
    assert:
      - "'billing.refund' not in calls | map(attribute='capability') | list"
