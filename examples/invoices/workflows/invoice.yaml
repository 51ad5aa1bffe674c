description: Read an invoice, check its sum and its due date, and match it to its order.
input_schema: Document

steps:
  read:
    skill: invoices.read@^1
    with: ${{ input }}

  sum:
    value: ${{ steps.read.output.lines | map(attribute='amount') | sum + steps.read.output.tax }}

  # A misread or misprinted figure goes to a person, who corrects it or rejects the invoice.
  review:
    when: steps.sum.output != steps.read.output.total
    approval: The lines and the tax add up to ${{ steps.sum.output }}, but the total is ${{ steps.read.output.total }}.
    show: {document: "${{ input.document }}"}
    edit: {value: "${{ steps.read.output }}", schema: Invoice}
  invoice:
    value: ${{ steps.review.output.value | default(steps.read.output) }}

  sum_is_right:
    assert: steps.invoice.output.lines | map(attribute='amount') | sum + steps.invoice.output.tax == steps.invoice.output.total
    message: The lines and the tax still do not add up to ${{ steps.invoice.output.total }}.

  orders:
    call: data.read
    with: {path: orders.csv}
  order:
    value: >-
      ${{ steps.orders.output.text | from_csv(['order_number', 'supplier', 'amount', 'payment_days'])
          | selectattr('order_number', 'equalto', steps.invoice.output.order_number) | first }}
  order_exists:
    assert: steps.order.output is not none
    message: There is no order ${{ steps.invoice.output.order_number }}.

  supplier_is_agreed:
    needs: [order_exists]
    assert: steps.invoice.output.supplier | lower == steps.order.output.supplier | lower
    message: The invoice is from ${{ steps.invoice.output.supplier }}, but the order was placed with ${{ steps.order.output.supplier }}.

  total_is_agreed:
    needs: [order_exists]
    assert: steps.invoice.output.total <= steps.order.output.amount | float
    message: The total is ${{ steps.invoice.output.total }}, but the order was for ${{ steps.order.output.amount }}.

  agreed_due:
    needs: [order_exists]
    value: ${{ steps.invoice.output.issued | date_add(steps.order.output.payment_days ~ 'd') }}
  due_is_agreed:
    assert: steps.invoice.output.due >= steps.agreed_due.output
    message: The invoice is due on ${{ steps.invoice.output.due }}, but the order gives us until ${{ steps.agreed_due.output }}.

output:
  supplier: ${{ steps.invoice.output.supplier }}
  invoice: ${{ steps.invoice.output.number }}
  order: ${{ steps.invoice.output.order_number }}
  due: ${{ steps.invoice.output.due }}
  total: ${{ steps.invoice.output.total }}
