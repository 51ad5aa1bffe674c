vars:
  MODEL: llama3.2
  MODEL_URL: http://localhost:11434/v1
models:
  default: {provider: openai_compatible, model: "${{ vars.MODEL }}", base_url: "${{ vars.MODEL_URL }}", tier: haiku}
capabilities:
  notes.write: {risk: write, files: {root: notes, action: write}}
policy:
  - allow: notes.write
