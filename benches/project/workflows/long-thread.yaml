format: 1
name: long-thread
description: One turn of a conversation that keeps growing.
state:
  messages: { reducer: messages, input: required }
  counter: { type: integer }
  message_bytes: { reducer: add, keep: true }
start: count
nodes:
  count:
    set:
      counter: "{{ state.messages | length }}"
      message_bytes: "{{ state.messages[-1].content | length }}"
