format: 1
name: chat
description: A conversation of any length, one run for each turn. Older turns are folded into a summary.
public: true

state:
  messages: { reducer: messages, input: required, window: { keep: 30, over: 50 } }
  summary: { type: string, keep: true }
  reply: { type: string, output: true }

start: measure

nodes:
  # The window bounds the number of messages, and forgets what it cuts. This bounds their length, and keeps the gist.
  measure:
    next:
      - { when: state.messages | length > 4 and state.messages | transcript | length > 6000, to: compress }
      - { to: answer }

  compress:
    agent:
      model: assistant
      system: Merge the summary and the turns after it into a new summary of 150 words. Keep names, facts and decisions.
      prompt: "Summary: {{ state.summary }}\n\n{{ state.messages[:-4] | transcript }}"
    replace: { messages: "{{ state.messages | newest(4) }}" }
    set: { summary: "{{ result.text }}" }
    next: answer

  answer:
    agent:
      model: assistant
      system: |
        You are a helpful assistant. Answer briefly.
        {% if state.summary %}Earlier in this conversation: {{ state.summary }}{% endif %}
      messages: "{{ state.messages }}"
    set: { messages: "{{ result.messages }}", reply: "{{ result.text }}" }
