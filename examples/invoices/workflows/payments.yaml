description: Check many invoices, and write those that can be paid to out/payments.csv.
input_schema:
  type: object
  required: [documents]
  properties:
    documents:
      type: array
      items: {type: file, accept: [application/pdf, image/*]}

steps:
  invoices:
    workflow: invoice
    for_each: ${{ input.documents }}
    with: {document: "${{ item }}"}
    on_error: continue

  payable:
    value: ${{ steps.invoices.output | select | sort(attribute='due') | list }}

  write:
    call: out.write
    with:
      path: payments.csv
      text: ${{ steps.payable.output | to_csv }}

output:
  to_pay: ${{ steps.payable.output | map(attribute='total') | sum }}
  refused: ${{ steps.invoices.errors }}
