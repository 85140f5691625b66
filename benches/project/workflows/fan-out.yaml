format: 1
name: fan-out
description: A node with many items, that calls nothing.
state:
  items: { type: array, input: required }
  results: { reducer: append }
start: each
nodes:
  each: { for_each: "{{ state.items }}", set: { results: ["{{ item }}"] } }
