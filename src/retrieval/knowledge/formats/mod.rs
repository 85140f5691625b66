//! The kinds of document, each read into sections of text.

mod apart;
mod docx;
mod html;
mod markdown;
mod outline;
mod pdf;
mod table;

use serde::{Deserialize, Serialize};

pub use apart::{read_here, read_with_installed_command};
pub use markdown::{find_comments, remove_spans};

use crate::value::{JsonMap, aside, decode, listed};

const EXTENSIONS: [&str; 9] = ["md", "markdown", "txt", "html", "htm", "pdf", "docx", "csv", "tsv"];
pub const MOST_SECTIONS: usize = 100_000;
const MOST_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Content {
    pub title: Option<String>,
    pub metadata: JsonMap,
    pub sections: Vec<Section>,
    /// Names content that could not be extracted. It completes a sentence that starts with the document's name.
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Section {
    /// Where it stands: its headings from the top down, its page, or its row.
    pub heading: String,
    pub text: String,
}

fn extension(name: &str) -> String {
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_ascii_lowercase()
}

pub fn is_known(name: &str) -> bool {
    EXTENSIONS.contains(&&*extension(name))
}

/// A document's format is not stored. One without a known extension was most likely posted as text, whose default
/// format is Markdown.
pub fn is_markdown_source(source: &str) -> bool {
    !is_known(source) || matches!(&*extension(source), "md" | "markdown")
}

/// The error completes a sentence that starts with the document's name.
pub async fn read(name: &str, format: Option<&str>, bytes: Vec<u8>) -> Result<Content, String> {
    let format = format.map_or_else(|| extension(name), str::to_ascii_lowercase);
    match &*format {
        _ if bytes.len() > MOST_BYTES => Err(format!("is larger than {} MiB", MOST_BYTES >> 20)),
        "pdf" | "html" | "htm" | "docx" => apart::read(&format, bytes).await,
        _ => aside(|| parse(&format, &bytes)),
    }
}

fn parse(format: &str, bytes: &[u8]) -> Result<Content, String> {
    match format {
        "md" | "markdown" => markdown::read(&decode(bytes)?),
        "txt" | "text" => Ok(Content {
            sections: vec![Section { heading: String::new(), text: decode(bytes)? }],
            ..Content::default()
        }),
        "html" | "htm" => html::read(&decode(bytes)?),
        "pdf" => pdf::read(bytes),
        "docx" => docx::read(bytes),
        "csv" | "tsv" => table::read(&decode(bytes)?),
        _ => Err(format!("is of no known format; end its name in one of {}", listed(EXTENSIONS))),
    }
}
