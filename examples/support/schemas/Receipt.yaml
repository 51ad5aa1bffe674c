type: object
required: [charge_id, amount]
properties:
  charge_id: {type: string}
  amount: {type: number, exclusiveMinimum: 0}
