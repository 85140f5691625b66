format: 1
name: relay
description: Passes its items through a tool, one after another.
state:
  items: { type: array, input: required }
  results: { reducer: append }
start: each
nodes:
  each:
    for_each: "{{ state.items }}"
    max_parallel: 1
    tool: echo
    args: { item: "{{ item }}" }
    set: { results: ["{{ result.result.item }}"] }
