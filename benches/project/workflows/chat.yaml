format: 1
name: chat
description: One turn of a conversation. A model answers only if asked to, so that a long one is quick to build.
state:
  messages: { reducer: messages, input: required, output: true }
  wants_reply: { type: boolean, input: optional }
  counter: { type: integer }
start: count
nodes:
  count:
    set: { counter: "{{ state.messages | length }}" }
    next: [{ when: state.wants_reply, to: reply }]
  reply:
    agent: { model: talker, messages: "{{ state.messages | newest(20) }}" }
    set: { messages: "{{ result.messages }}" }
