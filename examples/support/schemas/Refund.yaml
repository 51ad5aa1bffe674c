type: object
required: [ticket_id, charge_id, amount]
properties:
  ticket_id: {type: string}
  charge_id: {type: string}
  amount: {type: number, exclusiveMinimum: 0}
