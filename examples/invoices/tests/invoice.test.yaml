workflow: invoice

capabilities:
  data.read:
    text: |
      order_number,supplier,amount,payment_days
      PO-501,Alder Furniture,4000.00,60

cases:
  - name: an invoice that matches its order needs no person
    input: {document: ../samples/desks.pdf}
    steps:
      read:
        output: &invoice
          supplier: Alder Furniture
          number: A-17
          order_number: PO-501
          issued: "2026-03-01"
          due: "2026-04-30"
          lines: [{item: Desks, amount: 3000}]
          tax: 600
          total: 3600
    expect:
      steps: {review: skipped}
      output: {invoice: A-17, order: PO-501, due: "2026-04-30", total: 3600}

  - name: a person corrects a total that was misread
    input: {document: ../samples/desks.pdf}
    steps:
      read:
        output: &misread
          supplier: Alder Furniture
          number: A-17
          order_number: PO-501
          issued: "2026-03-01"
          due: "2026-04-30"
          lines: [{item: Desks, amount: 3000}]
          tax: 600
          total: 8600
      review: {approve: true, value: *invoice}
    expect:
      output: {total: 3600}

  - name: a wrong sum is refused even if it is approved
    input: {document: ../samples/desks.pdf}
    steps:
      read: {output: *misread}
      review: {approve: true}
    expect:
      error: {kind: assertion, step: sum_is_right}

  - name: an invoice without an order is refused
    input: {document: ../samples/desks.pdf}
    steps:
      read: {output: *invoice}
    capabilities:
      data.read: {text: "order_number,supplier,amount,payment_days\n"}
    expect:
      error: There is no order PO-501.
