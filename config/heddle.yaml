# The ticket assistant's models and tools. docs/settings.md explains every key.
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
    base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    api_key: ${OPENAI_API_KEY:-}
    price: { input: 0.75, cached_input: 0.075, output: 4.50 }
    max_output_tokens: 4096 # A model that reasons spends part of this before it answers.

    # What the scripted provider answers. A real provider ignores this.
    replies:
      - when: node == "supervisor" and "unsubscribe" in prompt | lower
        output: { kind: spam }
      - when: node == "supervisor" and "thank" in prompt | lower and "?" not in prompt
        output: { kind: courtesy }
      - when: node == "supervisor"
        output: { kind: problem }
      - when: '"<articles>" not in prompt'
        pace: 25ms
        output: { action: none, target: "", reply: You are welcome. Write again if anything else comes up. }
      - when: '"gateway" in messages[1].content | lower'
        pace: 25ms
        output:
          action: restart_service
          target: vpn
          reply: >-
            This looks like the VPN gateway itself, not your laptops. I have asked the on-call operator to restart it,
            which takes about two minutes. Please reconnect after that.
      - when: '"down" in messages[1].content | lower and "mail" in messages[1].content | lower'
        pace: 25ms
        output: { action: check_service, target: mail, reply: I am checking the state of the mail service now. }
      - pace: 25ms
        output:
          action: none
          target: ""
          reply: I have attached the closest articles from our knowledge base. Reply here if they do not solve it.

tools:
  check_service:
    description: Reads whether one service is up. Changes nothing.
    risk: low
    parameters: &service
      type: object
      properties:
        name: { type: string, enum: [vpn, mail, print, wifi, files] }
      required: [name]
    http: { method: GET, url: "${DESK_URL:-http://127.0.0.1:7421}/services/{{ args.name }}" }

  unlock_account:
    description: Unlocks one account after too many wrong passwords. Does not change the password.
    risk: medium
    idempotent: true
    parameters:
      type: object
      properties:
        name: { type: string, minLength: 1 }
      required: [name]
    approval: { title: "Unlock the account {{ args.name }}?" }
    http: { method: POST, url: "${DESK_URL:-http://127.0.0.1:7421}/accounts/{{ args.name }}/unlock" }

  restart_service:
    description: Restarts one service, which disconnects everyone who is using it. Not for reading its state.
    risk: high
    parameters: *service
    approval: { title: "Restart the {{ args.name }} service? Everyone using it is disconnected." }
    http: { method: POST, url: "${DESK_URL:-http://127.0.0.1:7421}/services/{{ args.name }}/restart" }

limits:
  max_concurrent_runs: 256
  max_concurrent_runs_per_user: 16
