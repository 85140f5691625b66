//! HTML, converted to Markdown.

use std::collections::BTreeSet;

use htmd::HtmlToMarkdown;
use htmd::element_handler::{Context, Element, HandlerResult, Handlers};
use htmd::node::Node;

use super::{Content, markdown};

const SKIPPED_TAGS: [&str; 8] = ["head", "script", "style", "nav", "noscript", "template", "svg", "img"];
const MAX_SPAN: usize = 1000;

pub fn read(page: &str) -> Result<Content, String> {
    let title = page.to_ascii_lowercase().find("<title>").and_then(|at| page[at + "<title>".len()..].split('<').next());
    let content = markdown::sections(&convert_to_markdown(page)?)?;
    let title = title.map(|title| convert_to_markdown(&format!("<h1>{title}</h1>"))).transpose()?;
    Ok(Content { title: title.and_then(|title| markdown::sections(&title).ok()?.title).or(content.title), ..content })
}

fn convert_to_markdown(html: &str) -> Result<String, String> {
    let describe_error = |error| format!("is not HTML: {error}");
    let tree = HtmlToMarkdown::new().html_to_tree(html).map_err(describe_error)?;
    // Handlers are registered by tag, but any element can be hidden.
    let mut hidden_tags = BTreeSet::new();
    tree.root().find(|node| {
        hidden_tags.extend(node.tag_name().filter(|_| is_hidden(node)).map(str::to_owned));
        false
    });
    let mut builder = HtmlToMarkdown::builder()
        .skip_tags(SKIPPED_TAGS.into())
        .add_handler(vec!["footer"], convert_footer)
        .add_handler(vec!["s", "del", "strike", "sup"], convert_marked_text)
        .add_handler(vec!["table"], convert_table);
    for tag in &hidden_tags {
        builder = builder.add_handler(vec![tag.as_str()], skip_if_hidden);
    }
    builder.build().convert(&tree).map_err(describe_error)
}

/// `until-found` marks collapsed content, which readers can open.
fn is_hidden(node: &Node) -> bool {
    node.attrs().get("hidden").is_some_and(|value| value != "until-found")
}

fn has_tag(node: &Node, tags: &[&str]) -> bool {
    node.tag_name().is_some_and(|tag| tags.contains(&tag))
}

fn skip_if_hidden(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    if is_hidden(element.node) { None } else { handlers.fallback(element) }
}

/// The page's footer is boilerplate, but an article's footer holds its conditions and notes.
fn convert_footer(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let mut ancestors = std::iter::successors(element.node.parent(), |node| node.parent());
    let is_content = ancestors.any(|node| has_tag(&node, &["article", "section", "main", "blockquote", "figure"]));
    if is_content { handlers.fallback(element) } else { None }
}

/// Without a mark, struck text would read as valid, and 10<sup>3</sup> as 103.
fn convert_marked_text(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = handlers.walk_children_content(element.node, element.context);
    let marked = match element.tag {
        _ if text.trim().is_empty() => text,
        "sup" => format!("^{text}^"),
        _ => format!("~~{text}~~"),
    };
    Some(marked.into())
}

/// Repeats a spanning cell in each position that it covers, so that every value stays under its column's name.
fn convert_table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_layout = |node: &Node| has_tag(node, &["table", "h1", "h2", "h3"]);
    if element.node.children().iter().any(|child| child.find(is_layout).is_some()) {
        return handlers.fallback(element);
    }
    let mut caption = String::new();
    let mut rows = Vec::new();
    for section in list_visible_children(element.node) {
        if has_tag(&section, &["caption"]) {
            caption = handlers.walk_children_content(&section, Context::BLOCK);
            continue;
        }
        let row_nodes: Vec<_> = list_visible_children(&section).filter(|node| has_tag(node, &["tr"])).collect();
        let mut grid: Vec<Vec<Option<String>>> = vec![Vec::new(); row_nodes.len()];
        for (row_index, row) in row_nodes.iter().enumerate() {
            for cell in list_visible_children(row).filter(|node| has_tag(node, &["td", "th"])) {
                let text = handlers.walk_children_content(&cell, Context::BLOCK);
                let start = grid[row_index].iter().take_while(|value| value.is_some()).count();
                let end = start + get_span(&cell, "colspan");
                for covered_row in grid[row_index..].iter_mut().take(get_span(&cell, "rowspan")) {
                    covered_row.resize(covered_row.len().max(end), None);
                    covered_row[start..end].fill(Some(text.clone()));
                }
            }
        }
        rows.extend(grid.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()));
    }
    Some(format!("\n\n{}\n\n{}", caption.trim(), markdown::format_table(&rows)).into())
}

fn list_visible_children<'a>(parent: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    std::iter::successors(parent.first_child(), |node| node.next_sibling()).filter(|node| !is_hidden(node))
}

fn get_span(cell: &Node, attribute: &str) -> usize {
    cell.attrs().get(attribute).and_then(|value| value.trim().parse().ok()).unwrap_or(1_usize).clamp(1, MAX_SPAN)
}
