format: 1
name: team_handoff
description: A software team with no fixed order. A marker in the last message says who speaks next.

state:
  messages: { reducer: messages, input: required, output: true }

start: route

nodes:
  route:
    next:
      - { when: run.step > 20, to: end }
      - { when: '"[needs architect]" in state.messages[-1].content', to: architect }
      - { when: '"[needs PM]" in state.messages[-1].content', to: product_manager }
      - { when: '"bug" in state.messages[-1].content | lower', to: qa_engineer }
      - { when: '"[done]" in state.messages[-1].content', to: end }
      - { to: developer }

  developer:
    agent:
      model: assistant
      system: |
        You are the developer. Do what the conversation asks for, and end with one marker:
        [needs architect] for a question of design, [needs PM] for an unclear requirement, or [done].
        Use the word "bug" only to call in QA.
      messages: "{{ state.messages | newest(10) }}"
    set: &say { messages: "{{ result.messages }}" }
    next: route

  architect:
    agent:
      model: assistant
      system: You are the architect. Settle the question of design, with no code. End with [needs PM] if you cannot.
      messages: "{{ state.messages | newest(10) }}"
    set: *say
    next: route

  product_manager:
    agent:
      model: assistant
      system: You are the product manager. Make the requirement clear and measurable. Say nothing about implementation.
      messages: "{{ state.messages | newest(10) }}"
    set: *say
    next: route

  qa_engineer:
    agent:
      model: assistant
      system: You are the QA engineer. Give the developer the steps that reproduce the fault. Do not use the word "bug".
      messages: "{{ state.messages | newest(10) }}"
    set: *say
    next: route
