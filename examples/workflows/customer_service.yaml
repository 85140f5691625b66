format: 1
name: customer_service
description: A shop's assistant, which remembers a customer's orders from one conversation to the next.
public: true

state:
  messages: { reducer: messages, input: required, output: true }

start: assist

nodes:
  assist:
    output: true
    agent:
      model: assistant
      system: |
        You help a shop's customers. Answer briefly.
        Look an order up before you speak of it. Remember each order that comes up, each promise, and each lasting wish.
      messages: "{{ state.messages }}"
      tools: [get_order, remember]
      # The last turns and a summary of the rest, this customer's memories, and the help pages.
      memory: { knowledge: help, always_search: true }
    set: { messages: "{{ result.messages }}" }
