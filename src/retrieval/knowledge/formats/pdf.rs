//! A section for each page.

mod bidi;
mod widths;

use pdf_extract::{Document, OutputError, PlainTextOutput};

use super::{Content, Section};

pub fn read(bytes: &[u8]) -> Result<Content, String> {
    const ENCRYPTED: &str = "is encrypted; save it without a password";
    let is_marked_encrypted = || bytes.windows(8).any(|window| window == b"/Encrypt");
    let mut file = Document::load_mem(bytes).map_err(|error| {
        if is_marked_encrypted() { ENCRYPTED.into() } else { format!("is not a readable PDF: {error}") }
    })?;
    // A file that only forbids printing or copying opens with no password.
    if file.is_encrypted() {
        file.decrypt("").map_err(|_| ENCRYPTED)?;
    }
    widths::normalize_widths(&mut file);
    let page = |number: u32| {
        let text =
            extract_page_text(&file, number).map_err(|error| format!("cannot be read at page {number}: {error}"))?;
        Ok(Section { heading: format!("p. {number}"), text })
    };
    let sections: Vec<_> = file.get_pages().into_keys().map(page).collect::<Result<_, String>>()?;
    let empty_pages: Vec<_> =
        sections.iter().filter(|section| section.text.trim().is_empty()).map(|section| &*section.heading).collect();
    let warning = (!empty_pages.is_empty())
        .then(|| format!("has pages without text, which need OCR if they are scans: {}", empty_pages.join(", ")));
    Ok(Content { sections, warning, ..Content::default() })
}

fn extract_page_text(file: &Document, page_number: u32) -> Result<String, OutputError> {
    let mut text = String::new();
    pdf_extract::output_doc_page(file, &mut PlainTextOutput::new(&mut text), page_number)?;
    if !text.contains(bidi::is_right_to_left) {
        return Ok(text);
    }
    let mut collector = bidi::GlyphCollector::default();
    pdf_extract::output_doc_page(file, &mut collector, page_number)?;
    Ok(collector.into_text())
}
