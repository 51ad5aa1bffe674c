id: intake.extract
version: 1.0.0
description: Pull the customer's name, the order number and the product out of a message.
owner: support
prompt: prompt.j2

input_schema:
  type: object
  required: [message]
  properties:
    message: {type: string}

output_schema:
  type: object
  required: [name, order_number, product]
  properties:
    name: {type: [string, "null"], maxLength: 60}
    order_number: {type: [string, "null"], maxLength: 30}
    product: {type: [string, "null"], maxLength: 60}

examples:
  - input: {message: "Hello, this is Tom Becker. The kettle from order 77120 leaks."}
    output: {name: Tom Becker, order_number: "77120", product: kettle}
  - input: {message: "my desk lamp stopped working after two days, what can I do?"}
    output: {name: null, order_number: null, product: desk lamp}
  - input: {message: "Order #B-5531 still hasn't shipped and I need the hiking boots by Friday.\n\nThanks,\nAiko"}
    output: {name: Aiko, order_number: B-5531, product: hiking boots}
  - input: {message: "Priya Nair here. I was charged twice for order 90412."}
    output: {name: Priya Nair, order_number: "90412", product: null}
