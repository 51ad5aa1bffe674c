type: object
required: [supplier, number, order_number, issued, due, lines, tax, total]
properties:
  supplier: {type: string, maxLength: 200}
  number: {type: string, maxLength: 50, description: The invoice's own number.}
  order_number: {type: string, maxLength: 50}
  issued: {type: string, format: date}
  due: {type: string, format: date}
  lines:
    type: array
    description: The goods and services, without the tax and the total.
    items:
      type: object
      required: [item, amount]
      properties:
        item: {type: string}
        amount: {type: number}
  tax: {type: number}
  total: {type: number}
