format: 1
name: team_review
description: The architect briefs the developer and QA at once. A security finding goes to an expert.

state:
  feature: { type: string, input: required }
  messages: { reducer: messages, output: true }

start: architect

nodes:
  architect:
    agent:
      model: assistant
      system: You are the architect. Design this feature in one paragraph, with its key interfaces and no code.
      prompt: "{{ state.feature }}"
    set:
      messages:
        - { role: assistant, to: developer, content: "Implement this: {{ result.text }}" }
        - { role: assistant, to: qa_engineer, content: "Plan the tests of this: {{ result.text }}" }
    next: [developer, test_plan]

  developer:
    agent:
      model: assistant
      to: qa_engineer
      system: You are the developer. Answer with code only.
      messages: "{{ state.messages | newest(10) | involving('developer') | newest(3) }}"
    set: { messages: "{{ result.messages }}" }
    next: qa_engineer

  test_plan:
    agent:
      model: assistant
      name: qa_engineer
      system: You are the QA engineer. List the five tests that matter most, hostile input included.
      messages: &qa_inbox "{{ state.messages | newest(10) | involving('qa_engineer') | newest(3) }}"
    set: { messages: "{{ result.messages }}" }
    next: qa_engineer

  # Both branches lead here, so it runs once, after both.
  qa_engineer:
    agent:
      model: assistant
      system: You are the QA engineer. Answer in JSON, and set security_finding if an attacker could use a fault.
      messages: *qa_inbox
      prompt: Review the code against your test plan.
      fields: { comments: string, security_finding: boolean }
    set:
      messages: [{ role: assistant, to: developer, content: "{{ result.output.comments }}" }]
    next:
      - { when: result.output.security_finding, to: security_expert }

  security_expert:
    agent:
      model: assistant
      to: developer
      system: You are the security expert. Rate the finding as low, medium or high, and give the smallest fix.
      messages: "{{ state.messages | newest(10) }}"
    set: { messages: "{{ result.messages }}" }
