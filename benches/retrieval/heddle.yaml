format: 1
models:
  embed: { provider: openai, model: words, base_url: "${MOCK_URL}/v1", price: { input: 0.02, output: 0 } }
embeddings: { model: embed, batch: 128 }
knowledge: { collections: { manuals: {} }, older_version_weight: 1 }
