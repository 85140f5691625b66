//! Asks the person at the terminal to decide an interrupt.

use console::Term;
use serde_json::json;

use super::output::{note, plain};
use crate::value::{Json, json};

/// The body of a `resume` request, or `None` when there is no more input to read.
pub async fn decision(interrupt: &Json) -> Option<Json> {
    let choices: Vec<_> = interrupt["decisions"].as_array()?.iter().filter_map(Json::as_str).collect();
    let decision = loop {
        let is_yes_or_no = choices[0] == "approve";
        let answer =
            line(&if is_yes_or_no { "Approve? [y/n]".into() } else { format!("Decide [{}]:", choices.join("/")) })
                .await?
                .to_lowercase();
        match answer.as_str() {
            "y" | "yes" if is_yes_or_no => break "approve",
            "n" | "no" if is_yes_or_no => break "reject",
            word => match choices.iter().find(|choice| **choice == word) {
                Some(choice) => break *choice,
                None => continue,
            },
        }
    };
    let mut body = json!({ "interrupt_id": interrupt["id"], "decision": decision });
    if decision == "done" || (decision == "approve" && !interrupt["form"].is_null()) {
        let wanted = if decision == "done" {
            "Its result, as JSON:".into()
        } else {
            format!("A value as JSON, to fit {}:", interrupt["form"])
        };
        let text = line(&wanted).await?;
        body["value"] = json::parse(text.as_bytes()).unwrap_or(text.into());
    } else if decision == "approve" && interrupt["kind"] == "budget" {
        body["max_cost_usd"] = line("The new limit in USD:").await?.into();
    }
    Some(body)
}

pub async fn line(prompt: &str) -> Option<String> {
    let _ = Term::stderr().write_str(&format!("    {} ", plain(prompt)));
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok().flatten();
    if line.is_none() || !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        note!("{}", line.as_deref().unwrap_or_default());
    }
    Some(line?.trim().to_owned())
}
