workflow: ask_customer

capabilities:
  support.ticket.send: {}

cases:
  - name: a customer who answers is not reminded
    input: {ticket_id: T-1, text: Which browser?}
    steps:
      answer: {output: {text: Firefox.}, after: 2d}
    expect:
      steps: {remind: skipped, late_answer: skipped}
      output: Firefox.

  - name: a silent customer is reminded
    input: {ticket_id: T-1, text: Which browser?}
    steps:
      answer: {timeout: true}
      late_answer: {output: {text: Safari.}}
    expect:
      steps:
        remind: {input: {text: We have not heard from you yet. Which browser?}}
      output: Safari.

  - name: the workflow gives up after six days
    input: {ticket_id: T-1, text: Which browser?}
    steps:
      answer: {timeout: true}
      late_answer: {timeout: true}
    expect: {output: null}
    assert:
      - calls | length == 2
      - run.seconds == 6 * 24 * 3600
