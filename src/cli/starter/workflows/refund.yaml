format: 1
name: refund
description: Answers a customer, and refunds a damaged order once a person has agreed.

state:
  request: { type: string, input: required }
  order: { type: string }
  receipt: { type: object }
  reply: { type: string, output: true }

start: triage

nodes:
  triage:
    agent:
      model: assistant
      system: |
        You answer a shop's customers in a sentence or two.
        Refund an order only if it arrived damaged and the customer has given its number.
      prompt: "{{ state.request }}"
      fields: { refund: boolean, order: string, reply: string }
    set:
      order: "{{ result.output.order }}"
      reply: "{{ result.output.reply }}"
    next:
      - { when: result.output.refund, to: pay }

  # The run pauses here, because of the tool's `risk`.
  pay:
    tool: pay_refund
    args: { order: "{{ state.order }}" }
    set: { receipt: "{{ result.result }}" }
    on_reject: decline

  decline:
    set: { reply: "We cannot refund order {{ state.order }}. {{ error.comment }}" }
