format: 1
name: triage
description: Takes an IT ticket through six stages. Agents judge, and plain code does the rest.

state:
  ticket: { type: string, input: required }
  intent: { type: string }
  facts: { type: object }
  action: { type: object }
  outcome: { type: object }
  verified: { type: boolean }
  reply: { type: string, output: true }
  status: { type: string, output: true }

start: intent

nodes:
  intent:
    agent:
      model: assistant
      system: |
        You sort IT tickets. Answer in JSON with the intent.
        An outage is something that has stopped working, a request asks for a change, and a question asks for advice.
      prompt: "{{ state.ticket }}"
      fields: { intent: [outage, request, question] }
    set: { intent: "{{ result.output.intent }}" }
    next: extract

  extract:
    script: |
      const all = (pattern) => [...new Set(state.ticket.toLowerCase().match(pattern))];
      return { services: all(/\b(vpn|mail|print|wifi|files)\b/g), error_codes: all(/(?<=error )\d+/g) };
    set: { facts: "{{ result }}" }
    next: plan

  plan:
    agent:
      model: assistant
      system: |
        You choose the service desk's next action. Answer in JSON with a tool and the name of the service.
        Use restart_service only if it is down for many people, check_service if that is unclear, and otherwise none.
      prompt: "A ticket ({{ state.intent }}) that mentions {{ state.facts }}: {{ state.ticket }}"
      fields: { tool: [check_service, restart_service, none], name: string }
    set: { action: "{{ result.output }}" }
    next:
      - { when: state.action.tool == "none", to: check }
      - { to: execute }

  execute:
    tool: "{{ state.action.tool }}"
    allow: [check_service, restart_service]
    args: { name: "{{ state.action.name }}" }
    on_failure: continue
    set: { outcome: "{{ result }}" }
    next: check
    on_reject: check

  check:
    set: { verified: "{{ state.action.tool == 'none' or (state.outcome is not none and state.outcome.success) }}" }
    next: review

  review:
    agent:
      model: assistant
      system: |
        You review a handled ticket. Answer in JSON with a short reply to its sender, and whether it needs a person.
        Do not say that an action was carried out unless its outcome shows it.
      prompt: |
        Ticket: {{ state.ticket }}
        Action: {{ state.action }}
        Outcome: {{ state.outcome | default('nothing was done') }}
      fields: { reply: string, needs_person: boolean }
    set:
      reply: "{{ result.output.reply }}"
      status: "{{ 'resolved' if state.verified and not result.output.needs_person else 'escalated' }}"
