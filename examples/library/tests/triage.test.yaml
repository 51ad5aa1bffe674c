workflow: triage
cases:
  - name: the ticket's subject decides its urgency
    input: {id: T-1}
    steps:
      ticket: {output: {subject: The site is down.}}
      urgency: {output: {urgent: true}}
    expect:
      steps:
        urgency: {input: {subject: The site is down.}}
      output: {urgent: true}
