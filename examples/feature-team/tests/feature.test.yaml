workflow: feature
cases:
  - name: a task is developed, tested and reviewed for its stack
    input: {task: Add an endpoint that lists invoices.}
    steps:
      stack: {output: {part: api, tech_stack: [python, fastapi]}}
      develop: {output: {text: Added GET /invoices.}}
      test: {output: {text: Request an empty list and a full one.}}
      review: {output: {approved: false, findings: [The list has no pages.]}}
    expect:
      output:
        change: Added GET /invoices.
        test_plan: Request an empty list and a full one.
        review: {approved: false}
    assert:
      - "'python-engineer' in steps.languages.output.prompt"
