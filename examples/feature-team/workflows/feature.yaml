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
  context:
    call: notes.write
    with:
      path: ${{ steps.stack.output.part }}/technical-context.md
      text: |
        ---
        tech_stack: ${{ steps.stack.output.tech_stack }}
        ---
  languages:
    language_skills: {context: "notes/${{ steps.context.output.path }}"}
  templates:
    value:
      api: [01-languages/python.md, 02-frameworks/fastapi.md, 11-domains/backend-api.md]
      web: [01-languages/typescript.md, 02-frameworks/react.md]
      cli: [01-languages/go.md]
  develop:
    skill: implement
    with: {task: "${{ input.task }}"}
    needs: [languages]
    specialization:
      role: developer
      path: ${{ steps.stack.output.part }}
      templates: ${{ steps.templates.output[steps.stack.output.part] }}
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
