format: 1
name: pays
start: pay
nodes:
  pay: { tool: pay, args: { card: "4242-4242" } }
