format: 1
name: research_code
description: A researcher, a coder and a reviewer, each with its own tools, work until the review passes.

state:
  task: { type: string, input: required }
  messages: { reducer: messages, keep: false }
  current_agent: { type: string }
  task_status: { type: string, output: true }
  results: { reducer: merge, default: {}, output: true }

start: researcher
# Room for three reviews. A run that needs more fails, so that rejected code is never taken for finished.
limits: { max_steps: 14 }

nodes:
  researcher:
    agent:
      model: assistant
      system: You are a researcher. Look up the rules and libraries that this task needs, and brief the coder on them.
      prompt: "{{ state.task }}"
      tools: [web_search, browse]
    set:
      messages: [{ role: assistant, content: "{{ result.text }}" }]
      results: { research: "{{ result.text }}" }
      current_agent: researcher
      task_status: need_code
    next: router

  router:
    next:
      - { when: state.task_status == "done", to: end }
      - { when: state.task_status == "need_review", to: reviewer }
      - { to: coder }

  coder:
    agent:
      model: assistant
      system: You are a Python coder. Meet any review comments, lint and run your program, and answer with its code only.
      messages: "{{ state.messages }}"
      prompt: "{{ state.task }}"
      tools: [execute, lint]
    set:
      messages: [{ role: assistant, content: "{{ result.text }}" }]
      results: { code: "{{ result.text }}" }
      current_agent: coder
      task_status: need_review
    next: router

  reviewer:
    agent:
      model: assistant
      system: You review Python code. Analyze it, and approve it only if it does the task. Answer in JSON.
      prompt: "Task: {{ state.task }}\n\n{{ state.results.code }}"
      tools: [analyze]
      fields: { comments: string, approved: boolean }
    set:
      messages: [{ role: assistant, content: "{{ result.output.comments }}" }]
      current_agent: reviewer
      task_status: "{{ 'done' if result.output.approved else 'need_code' }}"
    next: router
