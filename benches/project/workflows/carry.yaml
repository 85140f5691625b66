format: 1
name: carry
description: Ten steps beside a large text or list. Four call a tool, one of them with all of it, and one rewrites it.
state:
  data: { input: optional }
  counter: { reducer: add, default: 0 }
  # With a conversation among the inputs, an AG-UI request that has no messages rejoins the last run.
  messages: { reducer: messages, input: optional }
start: n0
nodes:
  n0:
    set: { counter: 1 }
    next: [{ when: state.data is none, to: fetch }, { to: n1 }]
  # For `heddle run`, as an argument of a command cannot be this large.
  fetch: { tool: document, set: { data: "{{ result.result }}" }, next: n1 }
  n1:
    <<: &call
      tool: tool
      args: { last: "{{ state.data[-1] }}" }
      set: { counter: 1 }
    next: n2
  n2:
    <<: &look
      set: { counter: "{{ 1 if state.data | length > 0 else 0 }}" }
    next: n3
  n3: { <<: *call, next: n4 }
  n4: { <<: *look, next: n5 }
  n5: { tool: tool, args: { all: "{{ state.data }}" }, set: { counter: 1 }, next: n6 }
  n6: { <<: *look, next: n7 }
  n7: { set: { counter: 1, data: "{{ state.data[1:] }}" }, next: n8 }
  n8: { <<: *call, next: n9 }
  n9: { <<: *look }
