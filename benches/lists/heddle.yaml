format: 1
models:
  m: { provider: scripted, model: scripted, price: { input: 0.40, output: 1.60 }, replies: [{ text: Done. }] }
tools:
  pay: { risk: high, http: { url: "${MOCK_URL}/tool" } }
auth:
  keys: [{ name: bench, key: bench-key, roles: [admin] }]
webhooks:
  - { name: hook, url: "${MOCK_URL}/tool", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.interrupted] }
