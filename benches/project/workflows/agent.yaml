format: 1
name: agent
description: An agent that calls its tool ten times.
state:
  answer: { type: string }
start: work
nodes:
  work: { agent: { model: instant, prompt: go, tools: [tool], max_tool_rounds: 10 }, set: { answer: "{{ result.text }}" } }
