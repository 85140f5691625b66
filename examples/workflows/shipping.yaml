format: 1
name: shipping
description: An agent checks the weather, estimates an order's delay, and tells the customer. A person takes over if it cannot.

state:
  order: { type: string, input: required }
  city: { type: string, input: required }
  outcome: { type: string, output: true }

start: dispatcher

nodes:
  dispatcher:
    agent:
      model: assistant
      system: |
        You look after deliveries. Get the weather in the order's city, and estimate the delay from it.
        Notify the customer only if there is a delay. Then say what was done, and what failed or was refused.
      prompt: "Order {{ state.order }} goes to {{ state.city }}"
      tools: [get_weather, estimate_delay, notify_customer]
      max_tool_rounds: 5
    set: { outcome: "{{ result.text }}" }
    on_error: human_review

  human_review:
    approval:
      title: "Take over order {{ state.order }}? Its customer may already have been notified."
      details: "{{ error.message }}"
    set: { outcome: "Taken over by {{ result.by }}." }
