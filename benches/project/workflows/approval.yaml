format: 1
name: approval
description: Three steps, with a pause in the second.
state:
  counter: { reducer: add, default: 0 }
  messages: { reducer: append }
start: draft
nodes:
  draft:
    set: &step { counter: 1, messages: ["{{ 'm' * 200 }}"] }
    next: review
  review: { approval: { title: Publish it? }, set: *step, next: publish }
  publish: { set: *step }
