use serde::{Deserialize, Serialize};

use crate::value::{Json, Name};

/// What an agent's `memory` has put into its prompt, for one visit of its node.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// Whose session this is: a workflow's name and an agent's.
    pub speaker: Name,
    pub summary: Option<Summary>,
    /// How many leading messages are omitted from the prompt. The summary covers all of them.
    pub skipped: usize,
    /// How many leading messages the summary covers. Only these may be truncated; with `None`, all before the question.
    #[serde(default)]
    pub summarized_count: Option<usize>,
    #[serde(default)]
    pub summary_call_count: usize,
    /// The token limit of each summarised message that stays in the prompt, if they would not fit.
    pub most_tokens: Option<usize>,
    pub memories: Vec<Json>,
    pub passages: Vec<Json>,
    /// An estimate, for all of it.
    pub tokens: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub text: String,
    /// A digest of the last message that it covers.
    pub through: uuid::Uuid,
}

impl Briefing {
    /// The task's sites are the summary calls, the recall, the search, and then the agent's own. The first site is
    /// reserved even without a summary call, as stored journals number them so.
    pub fn get_recall_site(&self) -> usize {
        self.summary_call_count.max(1)
    }

    pub fn get_search_site(&self) -> usize {
        self.get_recall_site() + 1
    }

    /// The number of sites before the agent's own.
    pub fn count_sites(&self) -> usize {
        self.get_search_site() + 1
    }

    /// As callers and templates see it.
    pub fn view(&self) -> Json {
        let summary = self.summary.as_ref().map(|summary| &summary.text);
        serde_json::json!({ "summary": summary, "memories": self.memories, "passages": self.passages, "tokens": self.tokens })
    }
}
