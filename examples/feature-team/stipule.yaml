vars:
  MODEL: llama3.2
  MODEL_URL: http://localhost:11434/v1

models:
  default:
    provider: openai_compatible
    base_url: ${{ vars.MODEL_URL }}
    model: ${{ vars.MODEL }}
    tier: haiku
