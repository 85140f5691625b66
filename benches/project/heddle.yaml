# What the benchmark serves. Every limit is left at its default.
format: 1
models:
  mock: { provider: openai, model: mock, base_url: "${MOCK_URL}/v1", price: { input: 1, output: 1 } }
  instant: { provider: openai, model: mock, base_url: "${MOCK_URL}/instant", price: { input: 1, output: 1 } }
  talker: { provider: openai, model: mock, base_url: "${MOCK_URL}/talker", price: { input: 1, output: 1 } }
tools:
  tool: { risk: low, http: { url: "${MOCK_URL}/tool" } }
  # Its calls are held for as long as a backlog takes to build.
  echo: { risk: low, timeout: 5m, http: { url: "${MOCK_URL}/echo" } }
  document: { risk: low, http: { method: GET, url: "${MOCK_URL}/document" } }
auth:
  keys:
    - { name: bench, key: bench-key, roles: [client, operator] }
