format: 1
name: support
description: Classifies a customer's message, drafts a reply, and reviews it.

state:
  message: { type: string, input: required }
  category: { type: string, output: true }
  tags: { reducer: union, output: true }
  reply: { type: string, output: true }
  review: { type: object, output: true }

start: classify

nodes:
  classify:
    agent:
      model: assistant
      system: You sort a shop's customer messages. Answer in JSON with a category and up to three one-word tags.
      prompt: "{{ state.message }}"
      fields: { category: [billing, delivery, product, other], tags: "string[]" }
    set: { category: "{{ result.output.category }}", tags: "{{ result.output.tags[:3] }}" }
    next: draft

  draft:
    agent:
      model: assistant
      system: You answer a shop's customers in at most four sentences. Be kind, and say what happens next.
      prompt: "A message about {{ state.category }}: {{ state.message }}"
    set: { reply: "{{ result.text }}" }
    next: proofread

  proofread:
    agent:
      model: assistant
      system: You check replies to customers. Approve one only if it is polite and answers the message. Answer in JSON.
      prompt: "Message: {{ state.message }}\nReply: {{ state.reply }}"
      fields: { reason: string, approved: boolean }
    set: { review: "{{ result.output }}" }
    next:
      - { when: not state.review.approved, to: ask }

  ask:
    approval: { title: "Use this reply anyway? {{ state.review.reason }}", details: "{{ state.reply }}" }
