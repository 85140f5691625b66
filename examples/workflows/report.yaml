format: 1
name: report
description: Builds a report, emails it, and says so in a chat channel. The order is fixed, so it needs no model.

state:
  topic: { type: string, input: required }
  to: { type: string, input: required }
  channel: { type: string, input: optional, default: reports }
  report: { type: object, output: true }

start: build

nodes:
  build:
    tool: build_report
    args: { topic: "{{ state.topic }}" }
    set: { report: "{{ result.result }}" }
    next: email

  email:
    tool: email_report
    args: { id: "{{ state.report.id }}", to: "{{ state.to }}" }
    next: announce

  announce:
    tool: post_to_chat
    args: { channel: "{{ state.channel }}", text: "Report {{ state.report.id }} has gone to {{ state.to }}." }
