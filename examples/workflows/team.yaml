format: 1
name: team
description: A software team in which each role writes its own field, and reads only what it needs.

state:
  idea: { type: string, input: required }
  requirements: { type: string, writers: [product_manager], readers: [product_manager, architect, developer] }
  technical_design: { type: string, writers: [architect] }
  code_implementation: { type: string, writers: [developer], readers: [developer, qa_engineer, architect_review] }
  review_comments: { reducer: append, writers: [qa_engineer, architect_review] }
  # Everyone can read these two, so they hold handover notes and never the work itself.
  messages: { reducer: messages }
  current_assignee: { type: string }

start: product_manager

nodes:
  product_manager:
    agent:
      model: assistant
      system: |
        You are the product manager. Write the requirements: at most three personas, the features in order of
        priority, and acceptance criteria that can be measured. Say nothing about implementation.
      prompt: "{{ state.idea }}"
    set:
      requirements: "{{ result.text | trim }}"
      messages: [{ role: assistant, content: I have worked on the requirements. }]
      current_assignee: product_manager
    next: architect

  architect:
    agent:
      model: assistant
      system: |
        You are the architect. Compare at least two designs and choose one. Give a Mermaid diagram of its modules,
        and its key interfaces. Write no code.
      prompt: "{{ state.requirements }}"
    set:
      technical_design: "{{ result.text }}"
      messages: [{ role: assistant, content: The design is ready. }]
      current_assignee: architect
    next: developer

  developer:
    agent:
      model: assistant
      system: You are the developer. Implement the design so that it meets the requirements. Answer with code only.
      prompt: "Requirements:\n{{ state.requirements }}\n\nDesign:\n{{ state.technical_design }}"
    set:
      code_implementation: "{{ result.text }}"
      messages: [{ role: assistant, content: The code is ready. }]
      current_assignee: developer
    next:
      - { when: state.code_implementation.splitlines() | length < 500, to: qa_engineer }
      - { to: architect_review }

  architect_review:
    agent:
      model: assistant
      system: You are the architect, reviewing a large change. Say where it departs from the design, and how to split it.
      prompt: &design_and_code "Design:\n{{ state.technical_design }}\n\nCode:\n{{ state.code_implementation }}"
    set: { review_comments: ["{{ result.text }}"], current_assignee: architect }
    next: qa_engineer

  qa_engineer:
    agent:
      model: assistant
      system: You are the QA engineer. List the code's faults and missing tests, the worst first.
      prompt: *design_and_code
    set:
      review_comments: ["{{ result.text }}"]
      messages: [{ role: assistant, content: The review is ready. }]
      current_assignee: qa_engineer
