type: object
required: [name, plan, charges]
properties:
  name: {type: string}
  plan: {enum: [free, team, business]}
  charges:
    type: array
    items:
      type: object
      required: [id, date, amount, description]
      properties:
        id: {type: string}
        date: {type: string, format: date}
        amount: {type: number}
        description: {type: string}
