format: 1
name: child
start: look
nodes:
  look: { tool: look }
