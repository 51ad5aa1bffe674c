# The invoices, the cases and their labels are model-written.
cases:
  - name: a PDF
    input: {document: {$file: ../../../samples/desks.pdf}}
    expect: {number: A-1042, order_number: PO-501, due: "2026-03-16", total: 3960.36}
  - name: a photo
    input: {document: {$file: ../../../samples/lunch.jpg}}
    expect: {number: C-310, order_number: PO-503, due: "2026-02-16", total: 300.60}
  - name: a wrong total is copied and not corrected
    input: {document: {$file: ../../../samples/paper.pdf}}
    expect: {total: 486.60}
