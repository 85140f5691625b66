//! Restores the logical order of a page with right-to-left text. A PDF has only glyph positions, and producers draw
//! the glyphs of a line in any order. So each line is sorted by position, and then reordered by the Unicode
//! bidirectional algorithm, which approximates its own inverse.

use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};
use unicode_bidi::{BidiClass, ParagraphBidiInfo, bidi_class};
use unicode_normalization::UnicodeNormalization;

// These distances are multiples of the font size.
const MAX_BASELINE_SHIFT: f64 = 0.5;
const MAX_LINE_SPACING: f64 = 1.5;
const MIN_WORD_SPACING: f64 = 0.15;
/// How far a combining mark may start to the left of its base glyph.
const MAX_MARK_OVERHANG: f64 = 0.15;

const LEFT_TO_RIGHT_MARK: char = '\u{200e}';
const RIGHT_TO_LEFT_MARK: char = '\u{200f}';
const ARABIC_LETTER_MARK: char = '\u{61c}';
const BRACKET_PAIRS: [[&str; 2]; 3] = [["(", ")"], ["[", "]"], ["{", "}"]];

pub fn is_right_to_left(character: char) -> bool {
    matches!(bidi_class(character), BidiClass::R | BidiClass::AL)
}

/// The coordinates are along and across the baseline, so that rotated text needs no special case.
struct Glyph {
    /// A ligature has several characters, in logical order.
    text: String,
    left: f64,
    right: f64,
    baseline: f64,
    font_size: f64,
}

impl Glyph {
    fn is_mark(&self) -> bool {
        self.text.chars().all(|character| bidi_class(character) == BidiClass::NSM)
    }

    /// Sorts a combining mark directly after its base glyph.
    fn get_sort_position(&self) -> f64 {
        if self.is_mark() { self.left + MAX_MARK_OVERHANG * self.font_size } else { self.left }
    }
}

#[derive(Default)]
pub struct GlyphCollector {
    glyphs: Vec<Glyph>,
}

impl GlyphCollector {
    pub fn into_text(mut self) -> String {
        let characters = self.glyphs.iter().flat_map(|glyph| glyph.text.chars());
        let right_to_left_count = characters.clone().filter(|character| is_right_to_left(*character)).count();
        let left_to_right_count = characters.filter(|character| bidi_class(*character) == BidiClass::L).count();
        let is_page_right_to_left = right_to_left_count > left_to_right_count;

        let is_same_line = |previous: &Glyph, next: &Glyph| {
            (previous.baseline - next.baseline).abs() <= MAX_BASELINE_SHIFT * previous.font_size.max(next.font_size)
        };
        let mut text = String::new();
        let mut previous_baseline = None::<f64>;
        for line in self.glyphs.chunk_by_mut(is_same_line) {
            if let Some(baseline) = previous_baseline.replace(line[0].baseline) {
                let is_new_paragraph = (baseline - line[0].baseline).abs() > MAX_LINE_SPACING * line[0].font_size;
                text += if is_new_paragraph { "\n\n" } else { "\n" };
            }
            text += reorder_line(&build_clusters(line), is_page_right_to_left).trim();
        }
        text
    }
}

impl OutputDev for GlyphCollector {
    fn output_character(
        &mut self,
        matrix: &Transform,
        width: f64,
        spacing: f64,
        font_size: f64,
        text: &str,
    ) -> Result<(), OutputError> {
        let scale = matrix.m11.hypot(matrix.m12);
        let left = (matrix.m31 * matrix.m11 + matrix.m32 * matrix.m12) / scale;
        if !text.is_empty() {
            self.glyphs.push(Glyph {
                // NFKC replaces Arabic presentation forms with letters. It would also turn `²` into `2`.
                text: if text.contains(is_right_to_left) { text.nfkc().collect() } else { text.into() },
                left,
                right: left + (width * font_size + spacing) * scale,
                baseline: (matrix.m32 * matrix.m11 - matrix.m31 * matrix.m12) / scale,
                font_size: font_size.abs() * matrix.m21.hypot(matrix.m22),
            });
        }
        Ok(())
    }

    fn begin_page(&mut self, _: u32, _: &MediaBox, _: Option<(f64, f64, f64, f64)>) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}

/// Returns each base glyph with its combining marks, from left to right, with one space for each gap.
fn build_clusters(line: &mut [Glyph]) -> Vec<String> {
    line.sort_by(|first, second| first.get_sort_position().total_cmp(&second.get_sort_position()));
    let mut clusters: Vec<String> = Vec::new();
    let mut previous_right = f64::NEG_INFINITY;
    for glyph in line.iter() {
        if glyph.is_mark()
            && let Some(base) = clusters.last_mut()
        {
            base.push_str(&glyph.text);
            continue;
        }
        let is_space = glyph.text.trim().is_empty();
        let has_gap = glyph.left - previous_right > MIN_WORD_SPACING * glyph.font_size;
        if (is_space || has_gap) && clusters.last().is_some_and(|last| last != " ") {
            clusters.push(" ".into());
        }
        if !is_space {
            clusters.push(glyph.text.clone());
        }
        previous_right = previous_right.max(glyph.right);
    }
    clusters
}

/// `clusters` are in visual order.
fn reorder_line(clusters: &[String], is_page_right_to_left: bool) -> String {
    let mut characters: String = clusters.iter().filter_map(|cluster| cluster.chars().next()).collect();
    let direction_mark = select_direction_mark(&characters, is_page_right_to_left);
    characters.insert(0, direction_mark);
    let levels = ParagraphBidiInfo::new(&characters, None).reordered_levels_per_char(0..characters.len());
    let levels = &levels[1..];
    let order = ParagraphBidiInfo::reorder_visual(levels);
    let get_cluster = |position: usize| order.get(position).map_or(" ", |index| clusters[*index].as_str());
    let mut line = String::new();
    for (position, index) in order.iter().enumerate() {
        let cluster = clusters[*index].as_str();
        line += if levels[*index].is_rtl() {
            orient_bracket(position.checked_sub(1).map_or(" ", get_cluster), cluster, get_cluster(position + 1))
        } else {
            cluster
        };
    }
    line
}

/// A line has the direction of its outermost letters if they agree, and otherwise that of its page. Digits are
/// ordered differently after Arabic letters than after Hebrew ones.
fn select_direction_mark(characters: &str, is_page_right_to_left: bool) -> char {
    let is_strong = |character: &char| is_right_to_left(*character) || bidi_class(*character) == BidiClass::L;
    let first_direction = characters.chars().find(is_strong).map(is_right_to_left);
    let last_direction = characters.chars().rfind(is_strong).map(is_right_to_left);
    let line_direction = first_direction.filter(|_| first_direction == last_direction);
    if !line_direction.unwrap_or(is_page_right_to_left) {
        LEFT_TO_RIGHT_MARK
    } else if characters.chars().any(|character| bidi_class(character) == BidiClass::AL) {
        ARABIC_LETTER_MARK
    } else {
        RIGHT_TO_LEFT_MARK
    }
}

/// Right-to-left text mirrors brackets. Some producers map the glyph to its shape and others to its meaning, so the
/// adjacent clusters decide whether it opens or closes.
fn orient_bracket<'a>(previous: &str, cluster: &'a str, next: &str) -> &'a str {
    let Some([opening, closing]) = BRACKET_PAIRS.into_iter().find(|pair| pair.contains(&cluster)) else {
        return cluster;
    };
    if previous == " " && next != " " {
        opening
    } else if previous != " " && !next.starts_with(char::is_alphanumeric) {
        closing
    } else {
        cluster
    }
}
