format: 1
name: ticket
description: Answers an IT ticket from the knowledge base, and proposes an action where one would help.
public: true

state:
  question: { type: string, input: required, description: The ticket's text. }
  messages: { reducer: messages, output: true }
  context: { reducer: merge, default: {}, output: true, description: "What each node found, under keys of its own." }
  status: { type: string, default: open, output: true }

start: supervisor

nodes:
  supervisor:
    agent:
      model: assistant
      system: |
        You sort the tickets of a company's IT service desk. Answer in JSON with the ticket's kind:
        - problem: something does not work, or a question about IT.
        - courtesy: a greeting or thanks, which needs no looking up.
        - spam: advertising, or an automatic message that wants no answer.
      prompt: "{{ state.question }}"
      output:
        type: object
        properties:
          kind: { type: string, enum: [problem, courtesy, spam] }
        required: [kind]
        additionalProperties: false
    set:
      messages: [{ role: user, content: "{{ state.question }}" }]
      context: { decision: "{{ {'problem': 'retrieval', 'courtesy': 'plan_only', 'spam': 'ignore'}[result.output.kind] }}" }
      status: "{{ 'ignored' if result.output.kind == 'spam' else 'open' }}"
    next:
      - { when: state.context.decision == "retrieval", to: retrieval }
      - { when: state.context.decision == "plan_only", to: plan }

  retrieval:
    search: { collection: it, query: "{{ state.question }}", limit: 2 }
    set:
      context:
        retrieval_result: "{{ result | map(attribute='text') | join('\n\n') }}"
        sources: "{{ result | map(attribute='source') | unique }}"
    next: plan

  plan:
    agent:
      model: assistant
      system: |
        You work at a company's IT service desk. Answer the ticket in JSON, going by the articles if there are any.
        action: what the desk should do, and target: what to do it to.
        - restart_service: only when a service is down for many people. The target is vpn, mail, print, wifi or files.
        - check_service: when it is unclear whether one of those services is down.
        - unlock_account: when someone is locked out and has given their user name, which is the target.
        - none: when advice is enough. The target is empty.
        reply: two or three sentences for the person who wrote. An action may still be refused, so do not call it done.
      messages: "{{ state.messages | newest(10) }}"
      prompt: |
        {% if state.context.retrieval_result %}<articles>
        {{ state.context.retrieval_result }}
        </articles>
        {% endif %}Answer the latest ticket above.
      output:
        type: object
        properties:
          action: { type: string, enum: [restart_service, check_service, unlock_account, none] }
          target: { type: string }
          reply: { type: string }
        required: [action, target, reply]
        additionalProperties: false
    set:
      messages: [{ role: assistant, content: "{{ result.output.reply }}" }]
      context:
        reply: "{{ result.output.reply }}"
        action: "{{ {'tool': result.output.action, 'name': result.output.target} if result.output.action != 'none' }}"
      status: answered
    next:
      - { when: state.context.action, to: execute }

  # The engine pauses here if the tool's `risk` calls for it. Nothing that the model writes can skip that.
  execute:
    tool: "{{ state.context.action.tool }}"
    allow: [check_service, unlock_account, restart_service]
    args: { name: "{{ state.context.action.name }}" }
    set:
      context: { outcome: "{{ result.result }}" }
      status: done
