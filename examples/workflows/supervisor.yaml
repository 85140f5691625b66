format: 1
name: supervisor
description: A supervisor splits a goal into tasks, workers do them side by side, and it sums up their reports.

state:
  goal: { type: string, input: required }
  tasks: { type: array }
  reports: { reducer: append }
  answer: { type: string, output: true }

start: supervisor

nodes:
  supervisor:
    agent:
      model: assistant
      system: |
        You lead two workers. The researcher can search the web, and the analyst reasons and calculates.
        Split the goal into at most four tasks that do not depend on each other. Answer in JSON.
      prompt: "{{ state.goal }}"
      output:
        type: object
        properties:
          tasks:
            type: array
            maxItems: 4
            items:
              type: object
              properties: { worker: { type: string, enum: [researcher, analyst] }, task: { type: string } }
              required: [worker, task]
              additionalProperties: false
        required: [tasks]
        additionalProperties: false
    set: { tasks: "{{ result.output.tasks }}" }
    next: [researcher, analyst]

  researcher:
    for_each: "{{ state.tasks | selectattr('worker', 'eq', 'researcher') }}"
    agent:
      model: assistant
      system: You are a researcher. Search the web, and report the facts with their addresses.
      prompt: "{{ item.task }}"
      tools: [web_search]
    set: &report { reports: [{ task: "{{ item.task }}", report: "{{ result.text }}" }] }
    next: sum_up

  analyst:
    for_each: "{{ state.tasks | selectattr('worker', 'eq', 'analyst') }}"
    agent:
      model: assistant
      system: You are an analyst. Work the task through, and state what you assume.
      prompt: "{{ item.task }}"
    set: *report
    next: sum_up

  sum_up:
    agent:
      model: assistant
      name: supervisor
      system: Your workers have reported. Meet the goal from their reports, and say what is still unknown.
      prompt: "Goal: {{ state.goal }}\nReports: {{ state.reports }}"
    set: { answer: "{{ result.text }}" }
