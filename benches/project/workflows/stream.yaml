format: 1
name: stream
description: Relays a model's tokens.
state:
  messages: { reducer: messages }
start: answer
nodes:
  answer: { agent: { model: mock, prompt: hello }, set: { messages: "{{ result.messages }}" } }
