format: 1
tools:
  refund:
    description: Pays money back for one order.
    risk: high
    parameters:
      type: object
      properties: { order: { type: string }, cents: { type: integer, minimum: 1 } }
      required: [order, cents]
    rust: {}
auth:
  keys:
    - { name: backend, key: "${BACKEND_KEY}", roles: [admin] }
