//! The demo, `config/` and the project from `heddle init`, on mocks that enforce the rules of each hosted provider.

use std::path::Path;

use crate::support::hosted::{API_KEY, HostedApi, HostedProvider, ModelOutput};
use crate::support::*;

on_both_stores!(ticket_assistant_runs_on_each_provider, agent_with_tools_runs_on_each_provider);

const OUTAGE: &str = "Nobody can connect to the VPN. It says the gateway is not responding.";
const REPLY: &str = "I have asked for a restart.";

struct ModelChoice {
    provider: HostedProvider,
    provider_name: &'static str,
    model_name: &'static str,
    key_variable: &'static str,
}

/// The models that the shipped projects name.
const SHIPPED_MODELS: [ModelChoice; 3] = [
    ModelChoice {
        provider: HostedProvider::OpenAi,
        provider_name: "openai",
        model_name: "gpt-5.4-mini",
        key_variable: "OPENAI_API_KEY",
    },
    ModelChoice {
        provider: HostedProvider::Anthropic,
        provider_name: "anthropic",
        model_name: "claude-sonnet-5-6",
        key_variable: "ANTHROPIC_API_KEY",
    },
    ModelChoice {
        provider: HostedProvider::Gemini,
        provider_name: "gemini",
        model_name: "gemini-3.8-flash",
        key_variable: "GEMINI_API_KEY",
    },
];

impl ModelChoice {
    /// Returns the mock API, whose `variables` also select this model.
    async fn start_api(
        &self,
        mock: &Mock,
        get_output: impl Fn(usize) -> ModelOutput + Send + Sync + 'static,
    ) -> HostedApi {
        let mut api = HostedApi::start(mock, self.provider, self.model_name, get_output).await;
        api.variables.push(("MODEL_PROVIDER", self.provider_name.into()));
        api.variables.push((self.key_variable, API_KEY.into()));
        api
    }

    fn format_settings(&self) -> String {
        let Self { provider_name, model_name, key_variable, .. } = self;
        format!("    provider: {provider_name}\n    model: {model_name}\n    api_key: ${{{key_variable}}}\n")
    }

    /// Follows the comment in a shipped `heddle.yaml`: OpenAI needs no edit, and another provider replaces the keys.
    fn edit_settings(&self, project_directory: &Path) {
        let path = project_directory.join("heddle.yaml");
        let mut settings = std::fs::read_to_string(&path).unwrap();
        assert!(settings.contains(self.model_name) && settings.contains(self.key_variable));
        if self.provider_name != "openai" {
            let start = settings.find("\n    provider:").unwrap() + 1;
            let end = start + settings[start..].find("\n\n").unwrap();
            settings.replace_range(start..end, &self.format_settings());
            std::fs::write(path, settings).unwrap();
        }
    }
}

fn get_ticket_output(request_index: usize) -> ModelOutput {
    let output = match request_index % 2 {
        0 => json!({ "kind": "problem" }),
        _ => json!({ "action": "restart_service", "target": "vpn", "reply": REPLY }),
    };
    ModelOutput::Text(output.to_string())
}

#[tokio::test]
async fn demo_runs_on_each_provider() {
    for model in SHIPPED_MODELS {
        let mock = Mock::start().await;
        let api = model.start_api(&mock, get_ticket_output).await;
        let mut command = heddle(&["demo", "--listen", "127.0.0.1:0"]);
        command.envs(api.variables.clone());
        let mut demo = Process::spawn(command);

        let approval_command = demo.line_with("/resume").await;
        let quoted: Vec<_> = approval_command.split('\'').collect();
        let (base_url, path) = quoted[1].split_at(quoted[1].find("/v1").unwrap());
        let status = Client::new(base_url.into()).post(path, serde_json::from_str(quoted[5]).unwrap()).await;
        api.assert_no_violations();
        assert_eq!(status["status"], "completed");
        assert_eq!(status["cost"]["unpriced_calls"], 0);
        assert!(demo.line_with("Reply:").await.ends_with(REPLY));
        assert!(demo.output().contains(&format!("a real model: {}", model.model_name)));
        demo.signal("INT");
        assert!(demo.exit().await.success());
    }
}

async fn ticket_assistant_runs_on_each_provider(store: Store) {
    for model in SHIPPED_MODELS {
        let project = Project::new("", &[]);
        let config_directory = in_repository("config");
        for entry in walkdir::WalkDir::new(&config_directory).into_iter().map(Result::unwrap) {
            if entry.file_type().is_file() {
                let relative_path = entry.path().strip_prefix(&config_directory).unwrap();
                project.write(relative_path.to_str().unwrap(), std::fs::read(entry.path()).unwrap());
            }
        }
        model.edit_settings(project.path());
        let mut setup = Setup::new(store, project).await;
        let api = model.start_api(&setup.mock, get_ticket_output).await;
        setup.variables.extend(api.variables.clone());
        setup.variables.push(("DESK_URL", setup.mock.url.clone()));
        let app = setup.start().await;

        // The second turn sends the first one as history.
        for turn_count in 1..=2 {
            let paused = app.run("ticket-1", "ticket", json!({ "question": OUTAGE })).await;
            api.assert_no_violations();
            let completed = app.decide(&paused, "approve").await;
            assert_eq!(completed["state"]["context"]["reply"], REPLY);
            assert_eq!(completed["cost"]["output_tokens"], 200);
            assert_eq!(completed["cost"]["unpriced_calls"], 0);
            assert_eq!(app.mock().count("/services/vpn/restart"), turn_count);
        }
    }
}

#[tokio::test]
async fn new_project_runs_on_each_provider() {
    for model in SHIPPED_MODELS {
        let project = Project::new("", &[]);
        std::fs::remove_file(project.path().join("heddle.yaml")).unwrap();
        Ended::of(heddle(&["init"]).arg(project.path()), "").expect(0, &[]);
        model.edit_settings(project.path());
        let mut setup = Setup::new(Store::Sqlite, project).await;
        let output = json!({ "refund": true, "order": "77", "reply": "Sorry about that." });
        let api = model.start_api(&setup.mock, move |_| ModelOutput::Text(output.to_string())).await;
        setup.variables.extend(api.variables.clone());
        let app = setup.start().await;

        let paused = app.run("order-77", "refund", json!({ "request": "Order 77 arrived broken." })).await;
        api.assert_no_violations();
        let completed = app.decide(&paused, "approve").await;
        assert_eq!(completed["state"]["receipt"], json!({ "change": "refund of 77" }));
        assert_eq!(completed["cost"]["unpriced_calls"], 0);
    }
}

/// The history window moves, the system prompt changes each turn, and the output schema has unsupported keywords.
async fn agent_with_tools_runs_on_each_provider(store: Store) {
    const WORKFLOW: &str = r#"
name: chat
state: { messages: { reducer: messages, input: required }, answer: {} }
start: reply
nodes:
  reply:
    agent:
      model: assistant
      temperature: 0
      system: "The conversation has {{ state.messages | length }} messages."
      messages: "{{ state.messages | newest(7) }}"
      tools: [get_weather]
      output:
        type: object
        properties: { tags: { type: array, uniqueItems: true, items: { type: string, minLength: 1 } } }
        required: [tags]
    set: { messages: "{{ result.messages }}", answer: "{{ result.output }}" }
"#;
    const TOOLS: &str = r#"
tools:
  get_weather:
    risk: low
    parameters: { type: object, properties: { city: { type: string } }, anyOf: [{ required: [city] }] }
    http: { url: "${MOCK}/weather" }
"#;
    let [openai, anthropic, gemini] = SHIPPED_MODELS;
    for model in [ModelChoice { model_name: "gpt-6-luna", ..openai }, anthropic, gemini] {
        let settings = format!("format: 1\nmodels:\n  assistant:\n{}{TOOLS}", model.format_settings());
        let mut setup = Setup::new(store, Project::new(&settings, &[WORKFLOW])).await;
        let get_output = |request_index| match request_index % 2 {
            0 => ModelOutput::ToolCall { name: "get_weather", arguments: json!({ "city": "Oslo" }) },
            _ => ModelOutput::Text(json!({ "tags": ["rain"] }).to_string()),
        };
        let api = model.start_api(&setup.mock, get_output).await;
        setup.variables.extend(api.variables.clone());
        let app = setup.start().await;

        for turn_count in 1..=4 {
            let status = app.run("t", "chat", json!({ "messages": ["How is the weather in Oslo?"] })).await;
            api.assert_no_violations();
            assert_eq!(status["state"]["answer"], json!({ "tags": ["rain"] }), "{status}");
            assert_eq!(app.mock().bodies("/weather"), json!(vec![json!({ "city": "Oslo" }); turn_count]));
        }
    }
}
