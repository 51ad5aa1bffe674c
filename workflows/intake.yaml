description: Read a customer's message, pull out the facts, and draft an acknowledgement.

input_schema:
  type: object
  required: [message]
  properties:
    message: {type: string, minLength: 1}

steps:
  extract:
    skill: intake.extract@^1
    with:
      message: ${{ input.message }}

  acknowledge:
    skill: intake.acknowledge@^1
    with: ${{ steps.extract.output }}

output:
  name: ${{ steps.extract.output.name }}
  order_number: ${{ steps.extract.output.order_number }}
  product: ${{ steps.extract.output.product }}
  reply: ${{ steps.acknowledge.output.reply }}
