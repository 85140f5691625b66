format: 1
name: pretend_payment
description: Stands in for a payment system, so that the project runs with nothing else set up.

state:
  order: { type: string, input: required }
  change: { type: string, output: true }

start: pay

nodes:
  pay:
    set: { change: "refund of {{ state.order }}" }
