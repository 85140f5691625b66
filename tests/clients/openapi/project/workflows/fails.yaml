format: 1
name: fails
start: call
nodes:
  call: { tool: broken }
