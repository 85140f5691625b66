# What Schemathesis is run on: something for every list to hold, and for every key of an answer to show.
format: 1
models:
  m:
    provider: scripted
    model: mock-1
    price: { input: 0.40, output: 1.60 }
    replies: [{ text: Hello there }]
tools:
  look: { risk: low, cache: 1h, http: { method: GET, url: "${MOCK}/look" } }
  broken: { risk: low, http: { url: "${MOCK}/broken" } }
  pay: { risk: high, sensitive: [card], http: { url: "${MOCK}/pay" } }
auth:
  keys:
    - { name: root, key: root-key, tenant: acme, roles: [admin] }
    - { name: desk, key: desk-key, tenant: acme, roles: [client] }
limits: { max_requests_per_minute_per_user: 100000 }
budgets:
  - { per: tenant, period: month, max_cost_usd: 1000 }
  - { per: user, period: day, max_cost_usd: 100 }
schedules:
  yearly: { cron: "0 0 1 1 *", workflow: fails, tenant: acme }
webhooks:
  - { url: "${MOCK}/hook", secret: whsec_MDEyMzQ1Njc4OWFiY2RlZg==, events: [run.failed], tenant: acme }
