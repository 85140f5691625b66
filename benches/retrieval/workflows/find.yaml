format: 1
name: find
state:
  query: { type: string, input: required }
  version: { type: string, input: optional }
  found: {}
start: look
nodes:
  look:
    search: { collection: manuals, query: "{{ state.query }}", limit: 10, filter: { version: "{{ state.version }}" } }
    set: { found: "{{ result }}" }
