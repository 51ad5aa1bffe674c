title: The tests of a stipule workflow
type: object
required: [workflow, cases]
additionalProperties: false
properties:
  format: {$ref: "#/definitions/format"}
  workflow: {description: The name of the workflow that is tested., type: [string, number]}
  steps: &steps
    description: >-
      The fixture of each step, such as `draft`, `draft[0]`, `draft#1` or `child/draft`. A list has
      one for each item, round or attempt.
    type: object
    additionalProperties:
      type: [object, array]
      items: {$ref: "#/properties/steps/additionalProperties"}
      additionalProperties: false
      properties:
        output: {description: "What the model, the call, the event or the child workflow gives."}
        error: {description: The step fails with this message., type: [string, number]}
        kind: {description: "The kind of the error, such as invalid_output.", type: string}
        timeout: &timeout {description: Nothing comes before the deadline., const: true}
        waiting: &waiting {description: The wait is never ended., const: true}
        approve: &approve {description: A person approves., const: true}
        reject: &reject {description: A person rejects., const: true}
        value: {description: The value with which the person corrects the step's `edit`.}
        by: &by {description: The name of the person who answers., type: [string, number]}
        note: &note {description: The person's comment., type: [string, number]}
        after: {$ref: "#/definitions/duration"}
        tool_calls:
          description: The tools that the model calls before it answers.
          type: array
          items:
            type: object
            required: [capability]
            additionalProperties: false
            properties: {capability: {type: string}, args: {}}
  capabilities: &capabilities
    description: The result of every call to each capability.
    type: object
  calls: &calls
    description: What happens in calls with certain arguments.
    type: array
    items:
      type: object
      required: [capability]
      additionalProperties: false
      properties:
        capability: {type: string}
        args: {description: "The exact arguments. Without them, the entry is for any."}
        result: {description: What the call returns.}
        error: {description: The call fails with this message., type: [string, number]}
        timeout: *timeout
        waiting: *waiting
        approve: *approve
        reject: *reject
        by: *by
        note: *note
        after: {$ref: "#/definitions/duration"}
  cases:
    type: array
    minItems: 1
    items:
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/definitions/text"}
        input: {description: The run's input. The paths of files start from this file's folder.}
        principal: {description: The user that the run acts for., type: [string, number]}
        run:
          description: What expressions see as `run`.
          type: object
          additionalProperties: false
          properties:
            id: {$ref: "#/definitions/text"}
            started_at: {description: When the simulated clock starts., type: string}
        steps: *steps
        capabilities: *capabilities
        calls: *calls
        expect:
          type: object
          additionalProperties: false
          properties:
            status: {enum: [succeeded, failed, waiting], default: succeeded}
            output: &output {description: The fields that the output must have.}
            error: &error
              description: A part of the message, or any of `kind`, `message` and `step`.
            steps:
              description: The status of each step, or a map with more about it.
              type: object
              additionalProperties:
                anyOf:
                  - &status {enum: [succeeded, failed, skipped, waiting, pending]}
                  - type: object
                    additionalProperties: false
                    properties:
                      status: *status
                      input: {description: The fields that the step's input must have.}
                      output: *output
                      error: *error
        assert:
          description: Conditions over `input`, `output`, `status`, `error`, `steps`, `calls` and `run`.
          type: [string, array]
          items: {$ref: "#/definitions/condition"}
