description: Read an invoice, check its sum and its due date, and match it to its order.
input_schema: Document

steps:
  read:
    skill: invoices.read@^1
    with: ${{ input }}

  sum:
    value: ${{ steps.read.output.lines | map(attribute='amount') | sum + steps.read.output.tax }}
  sum_is_right:
    assert: steps.sum.output == steps.read.output.total
    message: The lines and the tax add up to ${{ steps.sum.output }}, but the total is ${{ steps.read.output.total }}.

  orders:
    call: data.read
    with: {path: orders.csv}
  order:
    value: >-
      ${{ steps.orders.output.text | from_csv(['order_number', 'supplier', 'amount', 'payment_days'])
          | selectattr('order_number', 'equalto', steps.read.output.order_number) | first }}
  order_exists:
    assert: steps.order.output is not none
    message: There is no order ${{ steps.read.output.order_number }}.

  supplier_is_agreed:
    needs: [order_exists]
    assert: steps.read.output.supplier | lower == steps.order.output.supplier | lower
    message: The invoice is from ${{ steps.read.output.supplier }}, but the order was placed with ${{ steps.order.output.supplier }}.

  total_is_agreed:
    needs: [order_exists]
    assert: steps.read.output.total <= steps.order.output.amount | float
    message: The total is ${{ steps.read.output.total }}, but the order was for ${{ steps.order.output.amount }}.

  agreed_due:
    needs: [order_exists]
    value: ${{ steps.read.output.issued | date_add(steps.order.output.payment_days ~ 'd') }}
  due_is_agreed:
    assert: steps.read.output.due >= steps.agreed_due.output
    message: The invoice is due on ${{ steps.read.output.due }}, but the order gives us until ${{ steps.agreed_due.output }}.

output:
  supplier: ${{ steps.read.output.supplier }}
  invoice: ${{ steps.read.output.number }}
  order: ${{ steps.read.output.order_number }}
  due: ${{ steps.read.output.due }}
  total: ${{ steps.read.output.total }}
