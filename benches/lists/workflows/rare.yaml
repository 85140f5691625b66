format: 1
name: rare
state:
  question: { type: string, input: required }
start: only
nodes:
  only: { approval: { roles: [finance] } }
