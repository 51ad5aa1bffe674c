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

  # A model can make things up, so a fact is kept only if the message holds it. Otherwise it is null.
  facts:
    value:
      name: >
        ${{ steps.extract.output.name
            if steps.extract.output.name
            and steps.extract.output.name | lower in input.message | lower
            and steps.extract.output.name | split | length <= 4 }}
      order_number: >
        ${{ steps.extract.output.order_number
            if steps.extract.output.order_number
            and steps.extract.output.order_number | lower in input.message | lower }}
      product: >
        ${{ steps.extract.output.product
            if steps.extract.output.product
            and steps.extract.output.product | lower in input.message | lower }}

  acknowledge:
    skill: intake.acknowledge@^1
    with: ${{ steps.facts.output }}

output:
  name: ${{ steps.facts.output.name }}
  order_number: ${{ steps.facts.output.order_number }}
  product: ${{ steps.facts.output.product }}
  reply: ${{ steps.acknowledge.output.reply }}
