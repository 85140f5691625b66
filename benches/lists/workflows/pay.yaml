format: 1
name: pay
state:
  question: { type: string, input: required }
start: only
nodes:
  only: { tool: pay, args: { reason: "{{ state.question }}" } }
