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

# A small model does best when it names the product first.
output_schema:
  type: object
  required: [product, order_number, name]
  properties:
    product: {type: [string, "null"], maxLength: 60}
    order_number: {type: [string, "null"], pattern: "^[A-Za-z-]{0,8}[0-9][A-Za-z0-9-]{0,24}$"}
    name: {type: [string, "null"], pattern: "^[^0-9?\"]{1,60}$"}

examples:
  - input: {message: "Hello, this is Tom Becker. The kettle from order 77120 leaks."}
    output: {product: kettle, order_number: "77120", name: Tom Becker}
  - input: {message: "Do you ship to Norway?"}
    output: {product: null, order_number: null, name: null}
  - input: {message: "Priya Nair here. I was charged twice for order 90412."}
    output: {product: null, order_number: "90412", name: Priya Nair}
  - input: {message: "The gloves in order #B-5531 are too small.\n\nThanks,\nAiko Mori"}
    output: {product: gloves, order_number: B-5531, name: Aiko Mori}
  - input: {message: "I'm Luis Vega, my desk lamp stopped working after 2 days"}
    output: {product: desk lamp, order_number: null, name: Luis Vega}
  - input: {message: "Order 31906 came with a dented frying pan."}
    output: {product: frying pan, order_number: "31906", name: null}
