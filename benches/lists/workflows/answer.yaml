format: 1
name: answer
state:
  question: { type: string, input: required }
start: only
nodes:
  only: { agent: { model: m, prompt: "{{ state.question }}" } }
