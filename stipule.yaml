models:
  # This model runs on any laptop and needs no API key. Use a larger one for real work.
  default: {provider: embedded}
  # To use Ollama, vLLM or llama.cpp, uncomment these lines and run with `--model local`.
  # local:
  #   provider: openai_compatible
  #   base_url: http://localhost:11434/v1
  #   model: llama3.2
