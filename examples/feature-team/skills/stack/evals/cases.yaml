cases:
  - name: an endpoint
    input: {task: Add an endpoint that lists a customer's invoices.}
    expect: {part: api}
    assert: ["'python' in output.tech_stack"]
  - name: a page
    input: {task: The sign-in button overlaps the logo on small screens.}
    expect: {part: web}
  - name: a flag
    input: {task: Add a --quiet flag to the export command.}
    expect: {part: cli}
