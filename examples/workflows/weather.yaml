format: 1
name: weather
description: Answers questions about the weather in Chinese cities, from a stored forecast if the live one is slow.

state:
  question: { type: string, input: required }
  forecasts: { type: array, output: true }
  answer: { type: string, output: true }

start: forecaster

nodes:
  forecaster:
    agent:
      model: assistant
      system: |
        You answer questions about the weather, in the language of the question. Look up each city by its Chinese name.
        Say so if a forecast is a stored one. If there is none, do not guess.
      prompt: "{{ state.question }}"
      tools: [get_weather]
    set:
      forecasts: "{{ result.tool_results | selectattr('success') | map(attribute='result') }}"
      answer: "{{ result.text }}"
