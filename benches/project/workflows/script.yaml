format: 1
name: script
description: A script that reads all its records.
state:
  records: { type: array, input: required }
  total: { type: integer }
start: add
nodes:
  add:
    script: return state.records.reduce((total, record) => total + record.id, 0);
    # Scripts have a low priority, so on a busy machine a large one waits out the default.
    timeout: 1m
    set: { total: "{{ result }}" }
