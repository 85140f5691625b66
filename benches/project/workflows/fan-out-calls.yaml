format: 1
name: fan-out-calls
description: A node with many items, that calls a tool for each.
state:
  items: { type: array, input: required }
  results: { reducer: append }
start: each
nodes:
  each: { for_each: "{{ state.items }}", tool: tool, set: { results: ["{{ item }}"] } }
