//! Computes the labels of automatically numbered paragraphs, which the file does not store.

use std::collections::{HashMap, HashSet};

use roxmltree::Node;

use super::{attribute, find_child, index_nodes, value_of, within};

const LEVEL_COUNT: usize = 9;

pub struct Numbering<'a, 'i> {
    /// By `numId`.
    lists: HashMap<&'a str, Node<'a, 'i>>,
    /// By `abstractNumId`.
    definitions: HashMap<&'a str, Node<'a, 'i>>,
    /// Lists with the same definition continue one another.
    counters: HashMap<&'a str, [Option<u32>; LEVEL_COUNT]>,
    started_levels: HashSet<(&'a str, usize)>,
}

impl<'a, 'i> Numbering<'a, 'i> {
    pub fn new(root: Option<Node<'a, 'i>>) -> Self {
        Self {
            lists: index_nodes(root, "num", "numId"),
            definitions: index_nodes(root, "abstractNum", "abstractNumId"),
            counters: HashMap::new(),
            started_levels: HashSet::new(),
        }
    }

    /// Counts a paragraph with the given `w:numPr`, and returns its label.
    pub fn advance_label(&mut self, properties: Node<'a, '_>) -> Option<String> {
        let list_id = value_of(properties, "numId")?;
        let level = value_of(properties, "ilvl").map_or(Some(0), |level| level.parse().ok())?;
        let list = *self.lists.get(list_id).filter(|_| level < LEVEL_COUNT)?;
        let definition_id = value_of(list, "abstractNumId")?;
        let definition = *self.definitions.get(definition_id)?;
        let get_property = |level: usize, name| {
            let get_in = |parent, tag| {
                within(parent, tag).find(|node| attribute(*node, "ilvl") == Some(level.to_string().as_str()))
            };
            let overridden = get_in(list, "lvlOverride").and_then(|node| value_of(node, name));
            overridden.or_else(|| attribute(find_child(get_in(definition, "lvl")?, name)?, "val"))
        };
        let get_number = |level, name| get_property(level, name).and_then(|number| number.parse::<u32>().ok());
        if get_property(level, "numFmt") == Some("bullet") {
            return Some("-".into());
        }

        let counters = self.counters.entry(definition_id).or_default();
        let is_first = self.started_levels.insert((list_id, level));
        let restart = get_number(level, "startOverride").filter(|_| is_first);
        let next = counters[level].map(|number| number.saturating_add(1));
        counters[level] = restart.or(next).or(get_number(level, "start")).or(Some(0));
        counters[level + 1..].fill(None);

        let mut label = get_property(level, "lvlText")?.to_owned();
        for (index, counter) in counters[..=level].iter_mut().enumerate() {
            let number = *counter.get_or_insert(get_number(index, "start").unwrap_or(0));
            let formatted = format_number(number, get_property(index, "numFmt").unwrap_or_default());
            label = label.replace(&format!("%{}", index + 1), &formatted);
        }
        Some(label)
    }
}

/// Formats other than letters and Roman numerals are written as digits.
fn format_number(number: u32, format: &str) -> String {
    const ROMAN_DIGITS: [(u32, &str); 9] =
        [(100, "C"), (90, "XC"), (50, "L"), (40, "XL"), (10, "X"), (9, "IX"), (5, "V"), (4, "IV"), (1, "I")];
    let text = match (format, number) {
        ("lowerLetter" | "upperLetter", 1..400) => {
            let letter = char::from(b'A' + ((number - 1) % 26) as u8);
            letter.to_string().repeat(number.div_ceil(26) as usize)
        }
        ("lowerRoman" | "upperRoman", 1..400) => {
            let mut remainder = number;
            let mut numeral = String::new();
            for (value, digit) in ROMAN_DIGITS {
                numeral += &digit.repeat((remainder / value) as usize);
                remainder %= value;
            }
            numeral
        }
        _ => number.to_string(),
    };
    if format.starts_with("lower") { text.to_lowercase() } else { text }
}
