models:
  # Small enough for any laptop, and needs no key. Real work wants a larger model.
  default: {provider: embedded}

  # Ollama, vLLM, llama.cpp and OpenRouter all speak this protocol. Try one with `--model local`.
  # local:
  #   provider: openai_compatible
  #   base_url: http://localhost:11434/v1
  #   model: llama3.2
