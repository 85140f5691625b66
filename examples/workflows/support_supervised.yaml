format: 1
name: support_supervised
description: Answers a customer from the help pages. Each specialist reports back to a supervisor, which picks the next.

state:
  message: { type: string, input: required }
  intent: { type: string }
  passages: { type: array }
  reply: { type: string, output: true }
  summary: { type: string, output: true }

start: supervisor

nodes:
  supervisor:
    next:
      - { when: state.intent is none, to: understand }
      - { when: state.passages is none, to: retrieve }
      - { when: state.reply is none, to: generate }
      - { when: state.summary is none, to: summarise }
      - { to: end }

  understand:
    agent:
      model: assistant
      system: Say what this customer wants, as a few words to search the help pages for.
      prompt: "{{ state.message }}"
    set: { intent: "{{ result.text }}" }
    next: supervisor

  retrieve:
    search: { collection: help, query: "{{ state.intent }}", limit: 2 }
    set: { passages: "{{ result | map(attribute='text') }}" }
    next: supervisor

  generate:
    agent:
      model: assistant
      system: Answer the customer from the help pages alone. If they do not cover it, say so.
      prompt: "<pages>{{ state.passages | join('\n\n') }}</pages>\n{{ state.message }}"
    set: { reply: "{{ result.text }}" }
    next: supervisor

  summarise:
    agent:
      model: assistant
      system: Sum up this exchange in one sentence for the customer's file.
      prompt: "Customer: {{ state.message }}\nShop: {{ state.reply }}"
    set: { summary: "{{ result.text }}" }
    next: supervisor
