format: 1
name: refund
state:
  order: { type: string, input: required }
  receipt: { type: string }
start: pay
nodes:
  pay:
    tool: refund
    args: { order: "{{ state.order }}", cents: 1250 }
    set: { receipt: "{{ result.result }}" }
