format: 1
workflow: ticket

tests:
  an outage waits for an operator before anything is restarted:
    input: &outage { question: Nobody can connect to the VPN. }
    replies: &restart
      supervisor: [{ output: { kind: problem } }]
      plan:
        - output: { action: restart_service, target: vpn, reply: I have asked for a restart. }
          prompt_contains: [Restart the gateway., Nobody can connect to the VPN.]
    searches: &article
      retrieval:
        - result: [{ text: Restart the gateway., source: vpn-outage.md }]
    expect:
      interrupts: [{ node: execute, kind: tool, tool: restart_service, args: { name: vpn } }]
      calls: []
      state: { status: answered }

  an approved restart is carried out once:
    input: *outage
    replies: *restart
    searches: *article
    decisions:
      execute: [{ decision: approve }]
    tools:
      restart_service: [{ result: { change: CHG-1 } }]
    expect:
      visited: [supervisor, retrieval, plan, execute]
      calls: [{ tool: restart_service, args: { name: vpn } }]
      state:
        status: done
        context: { sources: [vpn-outage.md], outcome: { change: CHG-1 } }

  a rejected restart is not carried out:
    input: *outage
    replies: *restart
    searches: *article
    decisions:
      execute: [{ decision: reject, comment: Not during the board meeting. }]
    expect:
      status: rejected
      calls: []

  a restart that gets no answer is not sent again:
    input: *outage
    replies: *restart
    searches: *article
    decisions:
      execute: [{ decision: approve }]
    tools:
      restart_service: [{ error: The desk did not answer., cause: timeout }]
    expect:
      interrupts: [{ node: execute, kind: in_doubt }]
      calls: [{ tool: restart_service }]

  thanks are answered without a search:
    input: { question: "Thanks, it works again." }
    replies:
      supervisor: [{ output: { kind: courtesy } }]
      plan: [{ output: { action: none, target: "", reply: You are welcome. } }]
    expect:
      visited: [supervisor, plan]
      state: { status: answered, context: { reply: You are welcome. } }

  spam is ignored:
    input: { question: Cheap toner! Click to unsubscribe. }
    replies:
      supervisor: [{ output: { kind: spam } }]
    expect:
      visited: [supervisor]
      state: { status: ignored }

  checking a service needs no approval:
    node: execute
    state:
      context: { action: { tool: check_service, name: mail } }
    tools:
      check_service: [{ result: { state: up } }]
    expect:
      state: { context: { outcome: { state: up } } }
