workflow: review
cases:
  - name: three reviews are merged
    input: {base: main}
    steps:
      change: {output: {diff: "+ query = 'SELECT ' + name"}}
      # One fixture for each item of the loop.
      reviews:
        - output: {summary: Correct., findings: []}
        - tool_calls: [{capability: repo.read, args: {path: db.py}}]
          output: &injection
            summary: The query can be injected into.
            findings: [{file: db.py, line: 3, severity: critical, problem: The name is not escaped.}]
        - output: {summary: Compatible., findings: []}
      merged: {output: *injection}
    capabilities:
      repo.read: {text: import sqlite3}
    expect:
      steps:
        reviews[1]: {input: {focus: security}}
      output: {findings: [{severity: critical}]}
    assert:
      - calls | map(attribute='capability') | list == ['repo.diff', 'repo.read']

  - name: a reviewer is tried again, and cannot read hidden files
    steps:
      change: {output: {diff: "+ x = 1"}}
      reviews:
        tool_calls: [{capability: repo.read, args: {path: .env}}]
        output: &no_findings {summary: Fine., findings: []}
      # One fixture for each attempt at this item.
      reviews[0]: [{error: the provider is overloaded}, {output: *no_findings}]
      merged: {output: *no_findings}
    expect:
      steps:
        change: {input: {base: HEAD}}
    assert:
      - calls | map(attribute='capability') | list == ['repo.diff']

  - name: no model is asked if nothing has changed
    steps:
      change: {output: {diff: ""}}
    expect:
      steps: {reviews: skipped, merged: skipped}
      output: {summary: Nothing has changed., findings: []}
