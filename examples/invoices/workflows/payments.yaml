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

  orders_are_paid_once:
    assert: steps.payable.output | map(attribute='order') | unique | list | length == steps.payable.output | length
    message: "Two invoices are for one order: ${{ steps.payable.output | count_by('order') }}"

  write:
    call: out.write
    needs: [orders_are_paid_once]
    with:
      path: payments.csv
      text: ${{ steps.payable.output | to_csv(['supplier', 'invoice', 'order', 'due', 'total']) }}

output:
  to_pay: ${{ steps.payable.output | map(attribute='total') | sum }}
  refused: ${{ steps.invoices.errors }}
