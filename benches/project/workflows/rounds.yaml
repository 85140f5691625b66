format: 1
name: rounds
description: An agent that calls its tool as often as it is told to.
state:
  rounds: { type: integer, input: required }
  results: { type: integer }
start: work
nodes:
  work:
    agent: { model: talker, prompt: "rounds={{ state.rounds }};", tools: [echo], max_tool_rounds: 100 }
    set: { results: "{{ result.tool_results | selectattr('success') | list | length }}" }
