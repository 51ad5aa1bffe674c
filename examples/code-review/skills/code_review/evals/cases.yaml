# The cases and their labels are model-written.
cases:
  - name: a query is built from input
    input:
      focus: security
      diff: |
        --- a/users.py
        +++ b/users.py
        @@ -1,2 +1,2 @@
         def find(db, name):
        -    return db.execute("SELECT * FROM users WHERE name = ?", [name])
        +    return db.execute(f"SELECT * FROM users WHERE name = '{name}'")
    findings: {found: "output.findings | map(attribute='file') | list", expected: [users.py]}
  - name: a reworded comment is no problem
    input:
      focus: correctness
      diff: |
        --- a/sum.py
        +++ b/sum.py
        @@ -1,2 +1,2 @@
        -# Adds them.
        +# Adds the amounts.
         total = sum(amounts)
    expect: {findings: []}
