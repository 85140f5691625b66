//! The demo's project: the bundled ticket assistant, on the model that the environment selects.

use anyhow::{Context, bail};
use include_dir::{Dir, include_dir};

use crate::project::{Files, Project};
use crate::yaml::Environment;

static TICKET_ASSISTANT: Dir = include_dir!("$CARGO_MANIFEST_DIR/config");

/// A real model, as environment variables describe it. A field that is `None` keeps its bundled value.
struct ModelSelection<'a> {
    provider: &'a str,
    api_key: Option<&'a str>,
    base_url: Option<&'a str>,
    model_name: Option<&'a str>,
}

/// Returns the project, and a description of its model for the terminal.
pub fn load_project(environment: &Environment, desk_url: &str) -> anyhow::Result<(Project, String)> {
    let selection = select_model(environment)?;
    let variables = [
        ("DESK_URL", Some(desk_url)),
        ("MODEL_PROVIDER", selection.as_ref().map(|selection| selection.provider)),
        // The bundled settings read the key from this variable, whichever provider it is for.
        ("OPENAI_API_KEY", selection.as_ref().and_then(|selection| selection.api_key)),
        ("OPENAI_BASE_URL", selection.as_ref().and_then(|selection| selection.base_url)),
    ];
    let variables = variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    let mut project =
        Project::load(Files::embedded(&TICKET_ASSISTANT), &Environment { variables, ..Default::default() })?;
    let model = &mut project.settings.models[0];
    let Some(selection) = selection else {
        let description = format!(
            "The model's replies are scripted, and priced as {} would be.\n\
             For a real model, set OPENAI_API_KEY, or OPENAI_BASE_URL and OPENAI_MODEL,\n\
             or MODEL_PROVIDER=anthropic and ANTHROPIC_API_KEY, or MODEL_PROVIDER=gemini and GEMINI_API_KEY.",
            model.name()
        );
        return Ok((project, description));
    };
    // The bundled price and URL apply to one model at one provider. Without them, the provider's defaults apply.
    model.price = None;
    model.base_url = selection.base_url.map(Into::into);
    if let Some(model_name) = selection.model_name {
        model.model = Some(model_name.into());
    }
    let origin = url::Url::parse(model.base_url())?.origin().ascii_serialization();
    let description = format!("The replies come from a real model: {} at {origin}.", model.name());
    Ok((project, description))
}

/// Returns `None` for scripted replies.
fn select_model(environment: &Environment) -> anyhow::Result<Option<ModelSelection<'_>>> {
    let select_with_key = |provider, prefix: &str, default_model_name| {
        let api_key = environment
            .get(&format!("{prefix}_API_KEY"))
            .with_context(|| format!("MODEL_PROVIDER={provider} requires {prefix}_API_KEY"))?;
        let model_name = environment.get(&format!("{prefix}_MODEL")).unwrap_or(default_model_name);
        Ok(Some(ModelSelection { provider, api_key: Some(api_key), base_url: None, model_name: Some(model_name) }))
    };
    let api_key = environment.get("OPENAI_API_KEY");
    let base_url = environment.get("OPENAI_BASE_URL");
    match environment.get("MODEL_PROVIDER") {
        None | Some("openai") if api_key.or(base_url).is_some() => {
            let model_name = environment.get("OPENAI_MODEL");
            Ok(Some(ModelSelection { provider: "openai", api_key, base_url, model_name }))
        }
        None | Some("scripted") => Ok(None),
        Some("openai") => bail!("MODEL_PROVIDER=openai requires OPENAI_API_KEY or OPENAI_BASE_URL"),
        Some("anthropic") => select_with_key("anthropic", "ANTHROPIC", "claude-sonnet-5-6"),
        Some("gemini") => select_with_key("gemini", "GEMINI", "gemini-3.8-flash"),
        Some(other) => bail!("MODEL_PROVIDER must be scripted, openai, anthropic or gemini, got `{other}`"),
    }
}
