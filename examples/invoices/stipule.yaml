vars:
  MODEL_URL: http://localhost:11434/v1
  MODEL: gemma3

models:
  default:
    provider: openai_compatible
    base_url: ${{ vars.MODEL_URL }}
    model: ${{ vars.MODEL }}
    features: [structured_output, vision]

triggers:
  scans:
    folder: {path: inbox, glob: "*.{pdf,jpg,jpeg,png}"}
    workflow: invoice
    with: {document: "${{ trigger.file }}"}

capabilities:
  data.read:
    description: Read the list of orders.
    risk: read_only
    files: {root: data, action: read}
  out.write:
    description: Write the list of payments.
    risk: write
    idempotent: true
    files: {root: out, action: write}

policy:
  - {allow: data.read, workflows: [invoice]}
  - {allow: out.write, workflows: [payments]}
