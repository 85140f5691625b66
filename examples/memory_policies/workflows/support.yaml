format: 1
name: support
description: Answers from the user's memories, and from the manual only if no memory matches.

state:
  messages: { reducer: messages, input: required }

start: reply

nodes:
  reply:
    agent:
      model: assistant
      messages: "{{ state.messages }}"
      memory: { knowledge: manual, always_search: false }
    set: { messages: "{{ result.messages }}" }
