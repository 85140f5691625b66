format: 1
name: tour
description: One node of each kind.
state:
  messages: { reducer: messages, input: optional, output: true }
  found: { type: array, description: What the search gave. }
start: remember
nodes:
  remember: { remember: { text: Likes tea }, next: recall }
  recall: { recall: { query: tea }, next: search }
  search: { search: { collection: kb, query: tea }, set: { found: "{{ result }}" }, next: say }
  say:
    agent: { model: m, prompt: Hello, tools: [look], memory: true }
    output: true
    set: { messages: "{{ result.messages }}" }
    next: each
  each: { for_each: "{{ [1, 2] }}", max_parallel: 1, workflow: child, next: compute }
  compute: { script: return 1, next: rest }
  rest: { sleep: 1ms, next: stumble }
  stumble: { tool: broken, on_error: ask }
  ask:
    approval: { title: "Go on?", form: { type: integer }, expires_in: 1h }
    next: pay
  pay: { tool: pay, args: { card: "4242-4242" } }
