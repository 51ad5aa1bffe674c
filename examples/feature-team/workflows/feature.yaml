description: Decide a task's stack, and have a developer, a tester and a tech lead work on it.
input_schema:
  type: object
  required: [task]
  properties:
    task: {type: string}
steps:
  stack:
    skill: stack
    with: {task: "${{ input.task }}"}
  languages:
    language_skills: {stack: "${{ steps.stack.output.tech_stack }}"}
  develop:
    skill: implement
    with: {task: "${{ input.task }}"}
    needs: [languages]
    specialization: {role: developer, path: "${{ steps.stack.output.part }}"}
  test:
    prompt: |
      Write a test plan for this change, to the standard of @skills:team/definition-of-done.

      ${{ steps.develop.output.text }}
    specialization: {role: qa_expert, path: "${{ steps.stack.output.part }}"}
  review:
    prompt: |
      Review this change and its test plan. The developer was told $implement.

      ${{ steps.develop.output.text }}

      ${{ steps.test.output.text }}
    specialization: {role: tech_lead, path: "${{ steps.stack.output.part }}"}
    output_schema:
      type: object
      required: [approved, findings]
      properties:
        approved: {type: boolean}
        findings: {type: array, items: {type: string}}
output:
  change: ${{ steps.develop.output.text }}
  test_plan: ${{ steps.test.output.text }}
  review: ${{ steps.review.output }}
