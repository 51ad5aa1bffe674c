type: object
required: [subject, body]
properties:
  subject: {type: string}
  body: {type: string}
  sent:
    type: array
    description: What we have sent to the customer so far.
    items: {type: string}
