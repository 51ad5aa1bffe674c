type: object
required: [subject, body]
properties:
  subject: {type: string}
  body: {type: string}
