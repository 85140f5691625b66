format: 1
name: map_reduce
description: Sums up each document by itself, and then all of them together.

state:
  documents: { type: array, input: required, schema: { items: { type: string }, minItems: 1 } }
  summaries: { reducer: append }
  digest: { type: string, output: true }

start: map

nodes:
  map:
    for_each: "{{ state.documents }}"
    max_parallel: 8
    agent:
      model: assistant
      system: Sum up this document in one sentence. Keep its names and numbers.
      prompt: "{{ item }}"
    set: { summaries: ["{{ result.text }}"] }
    next: reduce

  reduce:
    agent:
      model: assistant
      system: Each line sums up one document. Merge them into a paragraph, and point out where they disagree.
      prompt: "{{ state.summaries | join('\n') }}"
    set: { digest: "{{ result.text }}" }
