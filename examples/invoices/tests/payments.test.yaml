workflow: payments
cases:
  - name: the payable invoices are written in order of their due dates
    input:
      documents: [../samples/desks.pdf, ../samples/lunch.jpg, ../samples/paper.pdf]
    steps:
      # These take the place of the child workflow, which has tests of its own.
      invoices:
        - output: &desks {supplier: Alder, invoice: A-17, order: PO-501, due: "2026-04-30", total: 3600}
        - error: There is no order PO-999.
        - output: {supplier: Birch, invoice: B-4, order: PO-502, due: "2026-03-31", total: 120}
      write: {output: {path: payments.csv}}
    expect:
      output:
        to_pay: 3720
        refused: [{index: 1, message: There is no order PO-999.}]
    assert:
      - steps.payable.output | map(attribute='invoice') | list == ['B-4', 'A-17']

  - name: no order is paid twice
    input:
      documents: [../samples/desks.pdf, ../samples/desks.pdf]
    steps:
      invoices: {output: *desks}
    expect:
      error: Two invoices are for one order
      steps: {write: pending}
