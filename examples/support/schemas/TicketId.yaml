type: object
required: [ticket_id]
properties:
  ticket_id: {type: string}
