use schemars::JsonSchema;
use uuid::Uuid;

use super::Time;
use crate::value::JsonMap;

/// One thing that is remembered of a user.
#[derive(JsonSchema)]
pub struct Memory {
    /// The same for a repeat of it.
    id: Uuid,
    text: String,
    /// When it happened.
    at: Time,
    key: Option<String>,
    action: Option<String>,
    entity: Option<StoredEntity>,
    importance: u8,
    completed: bool,
    pinned: bool,
    metadata: JsonMap,
    /// The caller that stored it, or null for a run.
    by: Option<String>,
}

#[derive(JsonSchema)]
struct StoredEntity {
    r#type: String,
    id: String,
}

#[derive(JsonSchema)]
pub struct Memories {
    items: Vec<Memory>,
}

#[derive(JsonSchema)]
struct CountedMemory {
    #[serde(flatten)]
    memory: Memory,
    /// How often it has been recalled.
    accesses: u64,
}

#[derive(JsonSchema)]
pub struct ListedMemory {
    #[serde(flatten)]
    memory: CountedMemory,
    /// What it is worth keeping. A sweep forgets those under `memory.forget_below`.
    value: f64,
}

#[derive(JsonSchema)]
pub struct RecalledMemory {
    #[serde(flatten)]
    memory: CountedMemory,
    /// Its relevance, decayed by its age if `memory.half_life` is set and it is not pinned.
    score: f64,
    /// Null if it only falls in the time that was asked for.
    relevance: Option<f64>,
    /// The cosine of its vector and the query's, if both have one.
    similarity: Option<f64>,
}

#[derive(JsonSchema)]
pub struct Document {
    id: Uuid,
    collection: String,
    source: String,
    title: String,
    /// Null if it holds for every version.
    version: Option<String>,
    metadata: JsonMap,
    /// How many it is split into.
    passages: u32,
    /// Whether it is one of the project's files, which cannot be deleted here.
    from_project: bool,
    /// Until it is, only its words find it.
    embedded: bool,
    updated_at: Time,
}

#[derive(JsonSchema)]
pub struct UploadedDocument {
    #[serde(flatten)]
    document: Document,
    /// Content that could not be indexed, such as the scanned pages of a PDF.
    warnings: Vec<String>,
}

#[derive(JsonSchema)]
pub struct DocumentWithContent {
    #[serde(flatten)]
    document: Document,
    /// Its passages, in order.
    content: Vec<Section>,
}

#[derive(JsonSchema)]
struct Section {
    heading: String,
    text: String,
}

/// A part of a document that a search found.
#[derive(JsonSchema)]
pub struct Passage {
    text: String,
    title: String,
    source: String,
    /// From 0 to 1.
    score: f64,
    heading: String,
    version: Option<String>,
    metadata: JsonMap,
    document_id: Uuid,
    /// The cosine of its vector and the query's, if it was among the nearest.
    similarity: Option<f64>,
}

#[derive(JsonSchema)]
pub struct RetrievalReport {
    memory: Figures<UsedMemory>,
    knowledge: Figures<UsedDocument>,
}

/// The last week's searches.
#[derive(JsonSchema)]
#[schemars(rename = "{T}Figures")]
struct Figures<T> {
    searches: u64,
    /// The share that found anything. Null with no searches, as is `mean_ms`.
    hit_rate: Option<f64>,
    mean_ms: Option<f64>,
    /// Any of `slow` and `low_hit_rate`.
    alerts: Vec<String>,
    most_used: Vec<T>,
}

#[derive(JsonSchema)]
struct UsedMemory {
    #[serde(flatten)]
    memory: CountedMemory,
    user_id: String,
}

#[derive(JsonSchema)]
struct UsedDocument {
    #[serde(flatten)]
    document: Document,
    /// How often its passages have been found.
    uses: u64,
}
