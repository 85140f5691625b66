format: 1
name: article
description: Researches a topic, writes about it, and revises the draft at most twice.

state:
  topic: { type: string, input: required }
  research_results: { type: string }
  draft: { type: string, output: true }
  review_feedback: { type: string }
  revision_count: { reducer: add, default: 0 }
  messages: { reducer: messages, keep: false }
  status: { type: string, output: true, description: '"finish" if the editor is content, and "revise" if not.' }

start: researcher

nodes:
  researcher:
    agent:
      model: assistant
      system: You are a researcher. Search the web for the main facts about the topic.
      prompt: "{{ state.topic }}"
      tools: [web_search]
    set:
      # What the searches found, or else what the researcher itself said.
      research_results: "{{ result.tool_results | selectattr('success') | map(attribute='result') | join('\n') or result.text }}"
      messages: [{ role: assistant, content: The research is complete. }]
    next: writer

  writer:
    agent:
      model: assistant
      system: You are a writer. Write 300 words on the topic from the research alone. If there is feedback, revise.
      prompt: |
        Topic: {{ state.topic }}
        <research>{{ state.research_results }}</research>
        {% if state.review_feedback %}<draft>{{ state.draft }}</draft>
        <feedback>{{ state.review_feedback }}</feedback>{% endif %}
    set:
      draft: "{{ result.text }}"
      revision_count: "{{ 1 if state.status == 'revise' else 0 }}"
    next: editor

  editor:
    agent:
      model: assistant
      system: You are an editor. Ask to revise a draft that is unclear or goes beyond the research. Answer in JSON.
      prompt: "<research>{{ state.research_results }}</research>\n<draft>{{ state.draft }}</draft>"
      fields: { feedback: string, decision: [finish, revise] }
    set: { review_feedback: "{{ result.output.feedback }}", status: "{{ result.output.decision }}" }
    next:
      - { when: state.status == "revise" and state.revision_count < 2, to: writer }
      - { to: end }
