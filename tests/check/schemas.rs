//! Keys that a schema does not list, and tool definitions that providers reject.

use super::assert_faults;
use crate::support::*;

#[test]
fn key_that_its_schema_does_not_list_is_an_error() {
    let workflow = r#"name: w
state:
  order: { schema: { properties: { total: {} } } }
  extra: { schema: { properties: { total: {} }, additionalProperties: true } }
start: a
nodes:
  a:
    agent: { model: m, prompt: hi, output: { properties: { needs_review: {}, risk: { properties: { level: {} } } } } }
    next:
      - { when: not result.output.need_review, to: end }
      - { when: result.output.risk.levl != 1, to: end }
      - { when: state.order.totl is defined, to: end }
      - { when: state.extra.other or state.order.total.anything or result.output.risk.items(), to: end }
"#;
    let settings = "format: 1\nmodels: { m: { provider: openai, model: x, api_key: k } }";
    assert_faults(
        &Project::new(settings, &[workflow]),
        &[
            "workflows/0.yaml:11:17 the schema of `result.output` has no `need_review` | did you mean `needs_review`?",
            "workflows/0.yaml:12:17 the schema of `result.output.risk` has no `levl` | did you mean `level`?",
            "workflows/0.yaml:13:17 the schema of `state.order` has no `totl` | did you mean `total`?",
        ],
    );
}

#[test]
fn agent_tool_that_providers_reject_is_an_error() {
    let settings = r#"format: 1
models: { m: { provider: openai, model: x, api_key: k } }
tools:
  天气: { risk: low, http: &http { url: "http://127.0.0.1:1/" } }
  untyped: { risk: low, parameters: { properties: { city: {} } }, http: *http }
  text: { risk: low, parameters: { type: string }, http: *http }
  2fa: { risk: low, http: *http }
"#;
    let agent = r#"name: w
start: a
nodes:
  a:
    agent:
      model: m
      prompt: hi
      tools:
        - 天气
        - untyped
        - text
        - 2fa
"#;
    let tool_nodes = "name: x\nstart: a\nnodes: { a: { tool: 天气 } }";
    assert_faults(
        &Project::new(settings, &[agent, tool_nodes]),
        &[
            "workflows/0.yaml:10:11 model providers reject the tool name `天气`",
            "workflows/0.yaml:12:11 model providers reject the `parameters` of `text`",
        ],
    );
}
