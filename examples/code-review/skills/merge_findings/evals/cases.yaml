# The cases and their labels are model-written.
cases:
  - name: one problem seen twice is one finding
    input:
      reviews:
        - summary: A quote breaks the query.
          findings: [{file: users.py, line: 2, severity: major, problem: A name with a quote in it breaks the query.}]
        - summary: SQL injection.
          findings: [{file: users.py, line: 2, severity: critical, problem: A name with a quote in it can run any SQL.}]
    assert: [output.findings | length == 1, "output.findings[0].severity == 'critical'"]
