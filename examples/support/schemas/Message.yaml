type: object
required: [ticket_id, text]
properties:
  ticket_id: {type: string}
  text: {type: string}
