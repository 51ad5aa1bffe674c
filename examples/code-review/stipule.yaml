vars:
  MODEL_URL: http://localhost:11434/v1
  MODEL: llama3.2
  # The root of the git repository to review.
  REPOSITORY: .

models:
  default:
    provider: openai_compatible
    base_url: ${{ vars.MODEL_URL }}
    model: ${{ vars.MODEL }}

capabilities:
  repo.diff:
    description: What the working tree has changed since a commit.
    risk: read_only
    labels: [untrusted]
    input_schema: {type: object, required: [base], properties: {base: {type: string}}}
    output_schema: {type: object, required: [diff], properties: {diff: {type: string}}}
    command: [python3, tools/git_diff.py, "${{ vars.REPOSITORY }}"]
  repo.read:
    description: Read a file of the repository, to see the code around a change.
    risk: read_only
    labels: [untrusted, private]
    files: {root: "${{ vars.REPOSITORY }}", action: read}

policy:
  - {allow: repo.diff, workflows: [review]}
  # Hidden files, such as .npmrc, are where secrets live.
  - {deny: repo.read, when: "args.path is startingwith('.') or '/.' in args.path"}
  - {allow: repo.read, skills: [code.review], max_calls: 30}
