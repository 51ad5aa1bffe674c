description: Read a customer's message, pull out the facts, and draft an acknowledgement.

input_schema:
  type: object
  required: [message]
  properties:
    message: {type: string, minLength: 1}

# The order of the steps follows from what they read. To see what `stipule check` catches, misspell
# a name between ${{ and }}.
steps:
  extract:
    skill: intake.extract@^1
    with:
      message: ${{ input.message }}

  # A model can make things up, so a fact is kept only if the message contains it.
  facts:
    value:
      name: ${{ steps.extract.output.name if steps.extract.output.name | default('') in input.message }}
      order_number: ${{ steps.extract.output.order_number if steps.extract.output.order_number | default('') in input.message }}
      product: ${{ steps.extract.output.product if steps.extract.output.product | default('') in input.message }}

  acknowledge:
    skill: intake.acknowledge@^1
    with: ${{ steps.facts.output }}

output:
  name: ${{ steps.facts.output.name }}
  order_number: ${{ steps.facts.output.order_number }}
  product: ${{ steps.facts.output.product }}
  reply: ${{ steps.acknowledge.output.reply }}
