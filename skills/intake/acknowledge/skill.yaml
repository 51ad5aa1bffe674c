id: intake.acknowledge
version: 1.0.0
description: Draft a short reply that tells a customer their message has arrived.
owner: support
prompt: prompt.j2

input_schema:
  type: object
  required: [name, order_number, product]
  properties:
    name: {type: [string, "null"]}
    order_number: {type: [string, "null"]}
    product: {type: [string, "null"]}

output_schema:
  type: object
  required: [reply]
  properties:
    reply: {type: string, maxLength: 400}

examples:
  - input: {name: Tom Becker, order_number: "77120", product: kettle}
    output: {reply: "Dear Tom Becker, thank you for your message about the kettle in order 77120. We are looking into it and will write again soon."}
  - input: {name: null, order_number: null, product: desk lamp}
    output: {reply: "Dear customer, thank you for your message about the desk lamp. We are looking into it and will write again soon."}
  - input: {name: Priya Nair, order_number: "90412", product: null}
    output: {reply: "Dear Priya Nair, thank you for your message about order 90412. We are looking into it and will write again soon."}
