description: Review what has changed since a commit, from three sides at once, and merge the findings.
input_schema:
  type: object
  properties:
    base: {type: string, description: The commit to compare with. The default is HEAD.}
output_schema: Review
budget: {model_calls: 60}

steps:
  change:
    call: repo.diff
    with:
      base: ${{ input.base | default('HEAD') }}

  reviews:
    skill: code.review@^1
    when: steps.change.output.diff
    for_each: [correctness, security, compatibility]
    with:
      diff: ${{ steps.change.output.diff }}
      focus: ${{ item }}
    retry: {attempts: 2}

  merged:
    skill: code.merge_findings@^1
    when: steps.change.output.diff
    with:
      reviews: ${{ steps.reviews.output }}

output: >
  ${{ steps.merged.output | default({'summary': 'Nothing has changed.', 'findings': []}) }}
