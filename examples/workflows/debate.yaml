format: 1
name: debate
description: Two agents argue for a few rounds. Unless one gives way, a judge rules.

state:
  motion: { type: string, input: required }
  max_rounds: { type: integer, input: optional, default: 2, schema: { minimum: 1, maximum: 10 } }
  rounds: { reducer: add, default: 0 }
  messages: { reducer: messages, keep: false }
  standing: { reducer: merge, default: {}, description: Whether each side still holds its view. }
  verdict: { type: object, output: true }

start: [proposer, opposer]

nodes:
  proposer:
    agent:
      model: assistant
      system: Argue for the motion in two sentences, and answer the other side. Concede if you cannot. Answer in JSON.
      messages: "{{ state.messages }}"
      prompt: "The motion: {{ state.motion }}"
      fields: &turn { argument: string, concede: boolean }
    set:
      messages: [{ role: assistant, content: "{{ result.output.argument }}" }]
      standing: { proposer: "{{ not result.output.concede }}" }
    next: chair

  opposer:
    agent:
      model: assistant
      system: Argue against the motion in two sentences, and answer the other side. Concede if you cannot. Answer in JSON.
      messages: "{{ state.messages }}"
      prompt: "The motion: {{ state.motion }}"
      fields: *turn
    set:
      messages: [{ role: assistant, content: "{{ result.output.argument }}" }]
      standing: { opposer: "{{ not result.output.concede }}" }
    next: chair

  chair:
    set: { rounds: 1 }
    next:
      - { when: state.standing.proposer != state.standing.opposer, to: settle }
      - { when: state.rounds < state.max_rounds, to: [proposer, opposer] }
      - { to: judge }

  settle:
    set:
      verdict: { reason: The other side conceded., winner: "{{ 'proposer' if state.standing.proposer else 'opposer' }}" }

  judge:
    agent:
      model: assistant
      system: You judge a debate on the merit of its arguments, not their length. Your ruling is final. Answer in JSON.
      prompt: "The motion: {{ state.motion }}\n\n{{ state.messages | transcript }}"
      fields: { reason: string, winner: [proposer, opposer] }
    set: { verdict: "{{ result.output }}" }
