# The project's models and tools. `heddle check` finds the faults in all of its files.
format: 1

models:
  assistant:
    # Set MODEL_PROVIDER=openai and OPENAI_API_KEY for a real model. Change `model` and `price` together.
    # For another provider, replace all of these keys, as in
    #   provider: anthropic               provider: gemini
    #   model: claude-sonnet-5-6          model: gemini-3.8-flash
    #   api_key: ${ANTHROPIC_API_KEY}     api_key: ${GEMINI_API_KEY}
    provider: ${MODEL_PROVIDER:-scripted}
    model: gpt-5.4-mini
    api_key: ${OPENAI_API_KEY:-}
    price: { input: 0.75, cached_input: 0.075, output: 4.50 } # USD per million tokens

    # What the scripted provider answers. A real provider ignores this.
    replies:
      - when: '"broken" in prompt | lower'
        output: { refund: true, order: "1042", reply: Sorry about that. I have asked for your refund. }
      - output: { refund: false, order: "", reply: "Thank you for writing. Which order is it, and what is wrong with it?" }

tools:
  pay_refund:
    description: Pays back the full price of one order.
    risk: high # No call is made until an operator approves it.
    approval: { title: "Refund order {{ args.order }}?" }
    parameters:
      type: object
      properties:
        order: { type: string }
      required: [order]
    # To call your own system, write this in place of the last line:
    # http: { method: POST, url: "http://127.0.0.1:7421/orders/{{ args.order }}/refund" }
    workflow: pretend_payment
