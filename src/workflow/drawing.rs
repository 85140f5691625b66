//! A workflow, drawn.

use std::fmt::Write;

use super::{Action, END, Graph, Node};
use crate::value::{Name, excerpt};

/// One way on from a node.
pub struct Arrow {
    pub to: Name,
    pub label: Option<String>,
    /// It is taken on an error or a refusal.
    pub is_detour: bool,
}

impl Node {
    /// What the node does, in a few words.
    pub fn caption(&self) -> String {
        let what = self.actions().next().map(|action| match action {
            Action::Tool(tool) => tool.as_literal().map_or("tool".into(), |tool| format!("tool {tool}")),
            Action::Workflow(child) => format!("workflow {child}"),
            other => other.key().into(),
        });
        what.into_iter().chain(self.for_each.as_ref().map(|_| "for each".into())).collect::<Vec<_>>().join(", ")
    }

    pub fn arrows(&self) -> Vec<Arrow> {
        let arrow = |to: &Name, label: Option<&str>, is_detour| Arrow {
            to: to.clone(),
            label: label.map(|label| excerpt(label.trim(), 80)),
            is_detour,
        };
        let (mut arrows, otherwise) = (Vec::new(), self.next.is_conditional().then_some("otherwise"));
        for case in &self.next.0 {
            arrows.extend(
                case.to.0.iter().map(|to| arrow(to, case.when.as_ref().map(|when| when.source()).or(otherwise), false)),
            );
        }
        arrows.extend(self.next.can_fall_through().then(|| arrow(&END.into(), otherwise, false)));
        arrows.extend(self.on_error.iter().map(|to| arrow(to, Some("error"), true)));
        arrows.extend(self.on_reject.iter().map(|to| arrow(to, Some("rejected"), true)));
        arrows
    }
}

impl Graph {
    /// A Mermaid flowchart. Solid arrows are routes; dotted ones are taken on an error or a refusal.
    pub fn mermaid(&self) -> String {
        // Names can be Mermaid's own words, such as `graph`, so they appear only in labels.
        let id = |name: &Name| if &**name == END { "finish".into() } else { format!("n{}", self.position(name)) };
        let mut chart = String::from("flowchart TD\n    begin([start])\n");
        let mut edges: Vec<_> = self.start.0.iter().map(|to| format!("begin --> {}", id(to))).collect();
        for (name, node) in &self.nodes {
            let label = match node.caption() {
                caption if caption.is_empty() => escape(name),
                caption => format!("{}<br/>{}", escape(name), escape(&caption)),
            };
            let (open, close) = match node.actions().next() {
                Some(Action::Agent(_)) => ("(", ")"),
                Some(Action::Approval(_)) => ("{{", "}}"),
                Some(Action::Workflow(_)) => ("[[", "]]"),
                _ => ("[", "]"),
            };
            let _ = writeln!(chart, "    {}{open}\"{label}\"{close}", id(name));
            edges.extend(node.arrows().into_iter().map(|Arrow { to, label, is_detour }| {
                let label = label.map_or_default(|label| format!("|\"{}\"|", escape(&label)));
                format!("{} {}{label} {}", id(name), if is_detour { "-.->" } else { "-->" }, id(&to))
            }));
        }
        chart += "    finish([end])\n";
        edges.iter().fold(chart, |chart, edge| chart + "    " + edge + "\n")
    }
}

fn escape(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '#' | '<' | '>' | '&' | '|' | '`' | '%' | '\\' => format!("#{};", u32::from(c)),
        c if c.is_control() => " ".into(),
        c => c.into(),
    });
    escaped.collect()
}
