id: code.merge_findings
version: 1.0.0
description: Merge several reviews of one change into one.
owner: engineering
input_schema:
  type: object
  required: [reviews]
  properties:
    reviews: {type: array, items: {$ref: ../../schemas/Review.json}}
output_schema: Review
