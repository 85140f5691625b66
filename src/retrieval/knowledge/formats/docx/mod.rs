//! Word's paragraphs and tables, under its headings.

mod numbering;

use std::collections::HashMap;
use std::io::{Cursor, Read};

use roxmltree::{Document, Node};

use super::outline::Outline;
use super::{Content, markdown};
use numbering::Numbering;

const MAX_XML_BYTES: u64 = 128 << 20;
/// Word allows 63 columns.
const MAX_COLUMN_COUNT: usize = 64;

pub fn read(bytes: &[u8]) -> Result<Content, String> {
    // Word wraps a file that has a password in its older container.
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("is encrypted, or in Word's old format; save it as .docx without a password".into());
    }
    let damaged = |error: &dyn std::fmt::Display| format!("is not a readable Word file: {error}");
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    let mut part = |name| {
        let mut xml = String::new();
        let size = archive
            .by_name(name)
            .map_err(|error| damaged(&error))?
            .take(MAX_XML_BYTES)
            .read_to_string(&mut xml)
            .map_err(|error| damaged(&error))?;
        if size as u64 == MAX_XML_BYTES {
            Err(format!("unpacks to more than {} MiB", MAX_XML_BYTES >> 20))
        } else {
            Ok(xml)
        }
    };
    let body = part("word/document.xml")?;
    let body = Document::parse(&body).map_err(|error| damaged(&error))?;
    let optional_parts =
        ["word/styles.xml", "word/numbering.xml", "word/footnotes.xml", "word/_rels/document.xml.rels"]
            .map(|name| part(name).unwrap_or_default());
    let optional_parts = optional_parts.each_ref().map(|xml| Document::parse(xml).ok());
    let [styles, numbering, footnotes, relationships] =
        optional_parts.each_ref().map(|document| document.as_ref().map(Document::root));

    let mut reader = Reader {
        styles: index_nodes(styles, "style", "styleId"),
        footnotes: index_nodes(footnotes, "footnote", "id"),
        relationships: index_nodes(relationships, "Relationship", "Id"),
        numbering: Numbering::new(numbering),
    };
    let mut outline = Outline::default();
    for block in list_outermost(body.root(), &["p", "tbl"]) {
        if is(block, "tbl") {
            outline.text(&reader.read_table(block));
            continue;
        }
        let text = reader.read_paragraph(block);
        match reader.get_heading_level(block) {
            Some(level) => outline.heading(level, &text),
            None => outline.text(&format!("{text}\n\n")),
        }
    }
    outline.finish()
}

/// The parts that the body refers to, each by id.
struct Reader<'a, 'i> {
    styles: HashMap<&'a str, Node<'a, 'i>>,
    footnotes: HashMap<&'a str, Node<'a, 'i>>,
    relationships: HashMap<&'a str, Node<'a, 'i>>,
    numbering: Numbering<'a, 'i>,
}

impl<'a, 'i> Reader<'a, 'i> {
    fn get_heading_level(&self, paragraph: Node) -> Option<u8> {
        let id = get_style_id(paragraph)?;
        // A style's id is in the author's language, but its name is always in English.
        let name = self.styles.get(id).and_then(|style| value_of(*style, "name")).unwrap_or(id).to_lowercase();
        if name == "title" { Some(0) } else { name.strip_prefix("heading")?.trim().parse().ok() }
    }

    fn read_paragraph(&mut self, paragraph: Node<'a, 'i>) -> String {
        let style = get_style_id(paragraph).and_then(|id| self.styles.get(id).copied());
        let list_properties =
            [Some(paragraph), style].into_iter().find_map(|owner| find_child(find_child(owner?, "pPr")?, "numPr"));
        let text = self.read_inline(paragraph);
        let is_deleted = text.trim().is_empty() && within(paragraph, "del").next().is_some();
        match list_properties.filter(|_| !is_deleted).and_then(|properties| self.numbering.advance_label(properties)) {
            Some(label) => format!("{label} {}", text.trim()),
            None => text.trim().into(),
        }
    }

    fn read_table(&mut self, table: Node<'a, 'i>) -> String {
        let mut rows: Vec<Vec<String>> = Vec::new();
        for row in list_outermost(table, &["tr"]) {
            let mut cells = vec![String::new(); get_column_count(row, "trPr", "gridBefore").unwrap_or(0)];
            for cell in list_outermost(row, &["tc"]) {
                let merge = find_child(cell, "tcPr").and_then(|properties| find_child(properties, "vMerge"));
                let text = if merge.is_some_and(|merge| attribute(merge, "val") != Some("restart")) {
                    rows.last().and_then(|above| above.get(cells.len())).cloned().unwrap_or_default()
                } else {
                    let paragraphs = list_outermost(cell, &["p"]).into_iter();
                    paragraphs.map(|paragraph| self.read_paragraph(paragraph)).collect::<Vec<_>>().join(" ")
                };
                cells.extend(std::iter::repeat_n(text, get_column_count(cell, "tcPr", "gridSpan").unwrap_or(1)));
            }
            rows.push(cells);
        }
        markdown::format_table(&rows)
    }

    /// Omits hidden text, and text that a tracked change has deleted or moved elsewhere.
    fn read_inline(&self, node: Node) -> String {
        let read_children = || node.children().map(|child| self.read_inline(child)).collect::<String>();
        match node.tag_name().name() {
            "t" => node.text().unwrap_or_default().into(),
            "tab" => " ".into(),
            "br" | "cr" => "\n".into(),
            "noBreakHyphen" => "-".into(),
            // `Fallback` repeats a text box for older versions of Word.
            "pPr" | "del" | "moveFrom" | "Fallback" => String::new(),
            "p" => format!(" {}", read_children()),
            "r" => format_run(node, read_children()),
            "hyperlink" => {
                let relationship = attribute(node, "id").and_then(|id| self.relationships.get(id));
                match relationship.and_then(|relationship| attribute(*relationship, "Target")) {
                    Some(target) => format!("[{}]({target})", read_children()),
                    None => read_children(),
                }
            }
            "footnoteReference" => {
                let footnote = attribute(node, "id").and_then(|id| self.footnotes.get(id));
                footnote.map_or_default(|footnote| format!(" [{}]", self.read_inline(*footnote).trim()))
            }
            _ => read_children(),
        }
    }
}

/// Applies the formatting that changes the meaning of a run's text.
fn format_run(run: Node, text: String) -> String {
    let get_property = |name| find_child(find_child(run, "rPr")?, name);
    let is_on = |name| {
        get_property(name).is_some_and(|property| !matches!(attribute(property, "val"), Some("0" | "false" | "off")))
    };
    let is_superscript =
        get_property("vertAlign").and_then(|property| attribute(property, "val")) == Some("superscript");
    if is_on("vanish") {
        String::new()
    } else if text.trim().is_empty() {
        text
    } else if is_on("strike") || is_on("dstrike") {
        format!("~~{text}~~")
    } else if is_superscript {
        format!("^{text}^")
    } else {
        text
    }
}

fn get_style_id<'a>(paragraph: Node<'a, '_>) -> Option<&'a str> {
    attribute(find_child(find_child(paragraph, "pPr")?, "pStyle")?, "val")
}

fn get_column_count(node: Node, properties_tag: &str, name: &'static str) -> Option<usize> {
    let count: usize = value_of(find_child(node, properties_tag)?, name)?.parse().ok()?;
    Some(count.min(MAX_COLUMN_COUNT))
}

/// Returns the descendants of `parent` with one of `tags` that are not nested in another of them.
fn list_outermost<'a, 'i>(parent: Node<'a, 'i>, tags: &[&str]) -> Vec<Node<'a, 'i>> {
    let visit = |child: Node<'a, 'i>| {
        if tags.contains(&child.tag_name().name()) { vec![child] } else { list_outermost(child, tags) }
    };
    parent.children().flat_map(visit).collect()
}

fn index_nodes<'a, 'i>(root: Option<Node<'a, 'i>>, tag: &'static str, key: &str) -> HashMap<&'a str, Node<'a, 'i>> {
    let nodes = root.into_iter().flat_map(|root| within(root, tag));
    nodes.filter_map(|node| Some((attribute(node, key)?, node))).collect()
}

fn find_child<'a, 'i>(parent: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    parent.children().find(|child| is(*child, name))
}

fn is(node: Node, name: &str) -> bool {
    node.tag_name().name() == name
}

fn within<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.descendants().filter(move |node| is(*node, name))
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.attributes().find(|attribute| attribute.name() == name).map(|attribute| attribute.value())
}

fn value_of<'a>(node: Node<'a, '_>, name: &'static str) -> Option<&'a str> {
    attribute(within(node, name).next()?, "val")
}
