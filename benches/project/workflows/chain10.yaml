format: 1
name: chain10
description: Ten steps that call nothing.
state:
  counter: { reducer: add, default: 0 }
  messages: { reducer: append }
start: n0
nodes:
  n0:
    <<: &step
      set: { counter: 1, messages: ["{{ 'm' * 200 }}"] }
    next: n1
  n1: { <<: *step, next: n2 }
  n2: { <<: *step, next: n3 }
  n3: { <<: *step, next: n4 }
  n4: { <<: *step, next: n5 }
  n5: { <<: *step, next: n6 }
  n6: { <<: *step, next: n7 }
  n7: { <<: *step, next: n8 }
  n8: { <<: *step, next: n9 }
  n9: { <<: *step }
