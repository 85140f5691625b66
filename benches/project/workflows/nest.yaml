format: 1
name: nest
description: Passes a text through a tool, and then through as many children inside each other as `depth` says.
state:
  depth: { type: integer, input: required }
  text: { type: string, input: required }
start: call
nodes:
  call:
    tool: echo
    args: { text: "{{ state.text }}" }
    set: { text: "{{ result.result.text }}" }
    next: [{ when: state.depth > 0, to: child }]
  child:
    workflow: nest
    input: { depth: "{{ state.depth - 1 }}", text: "{{ state.text }}" }
    set: { text: "{{ result.text }}." }
