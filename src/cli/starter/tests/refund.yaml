# `heddle test` runs these offline. No model is asked: each test says what it answers.
format: 1
workflow: refund

tests:
  a damaged order is refunded once a person approves:
    input: { request: Order 7 arrived in pieces. }
    replies:
      triage:
        - output: { refund: true, order: "7", reply: Sorry about that. }
    decisions:
      pay: [{ decision: approve }]
    expect:
      visited: [triage, pay]
      calls: [{ tool: pay_refund, args: { order: "7" } }]
      state: { receipt: { change: refund of 7 } }

  a question is answered and nothing is paid:
    input: { request: When do you open? }
    replies:
      triage:
        - output: { refund: false, order: "", reply: At nine. }
    expect:
      calls: []
      state: { reply: At nine. }
