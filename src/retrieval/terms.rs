//! Text as the words that it is searched by.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

/// Lower case, with full-width forms and ligatures resolved, and accents off the letters that only decorate with them.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkd().filter(|c| !matches!(c, '\u{300}'..='\u{36f}')).flat_map(char::to_lowercase).nfc().collect()
}

/// Appends the joined form of each word that is hyphenated at a line end, as in a PDF. The parts stay too, as the
/// hyphen may belong to a compound.
pub fn append_dehyphenated_words(mut text: String) -> String {
    let is_boundary = |c: char| !c.is_alphabetic();
    let mut joined_words = String::new();
    for (offset, _) in text.match_indices("-\n") {
        let head = text[..offset].rsplit(is_boundary).next().unwrap_or_default();
        let tail = text[offset + 1..].trim_start().split(is_boundary).next().unwrap_or_default();
        if !head.is_empty() && !tail.is_empty() {
            joined_words.extend([" ", head, tail]);
        }
    }
    text += &joined_words;
    text
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Text,
    Query,
}

/// The words of folded text. Scripts that put no spaces between words give overlapping pairs of characters.
/// A text also gives each of those alone, for a query of a single one.
pub fn words<'a>(folded: &'a str, side: Side, mut take: impl FnMut(&'a str)) {
    let is_unspaced = |c| matches!(c, '\u{e00}'..='\u{eff}' | '\u{3005}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}');
    let is_break = |c: char| !(c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c));
    for mut rest in folded.split(is_break) {
        while let Some(first) = rest.chars().next() {
            let run;
            (run, rest) = rest.split_at(rest.find(|c| is_unspaced(c) != is_unspaced(first)).unwrap_or(rest.len()));
            if !is_unspaced(first) {
                take(run);
                continue;
            }
            let bounds: Vec<_> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
            let singles = bounds.windows(2).filter(|_| side == Side::Text || bounds.len() == 2);
            bounds.windows(3).chain(singles).for_each(|span| take(&run[span[0]..span[span.len() - 1]]));
        }
    }
}

/// A word's stem, unless it is too common to tell texts apart.
pub fn term(word: &str) -> Option<String> {
    const COMMON: &str = " a about am an and any are as at be been but by can could d did do does for from had has have he her him his how i if in \
        into is it its ll m me my of on or our please re s she should so such t that the their them then there these they this those to ve was we \
        were what when where which who why will with would you your 什么 怎么 我们 我的 你们 你的 一个 一下 可以 请问 这个 那个 是不 不是 ";
    let is_grammar = [
        "です", "ます", "した", "して", "まし", "ませ", "せん", "すか", "ださ", "さい", "くだ", "てい", "いま", "しま",
        "たい", "いで", "でし",
    ]
    .contains(&word);
    (!is_grammar && !COMMON.split(' ').any(|common| common == word))
        .then(|| Stemmer::create(Algorithm::English).stem(word).into_owned())
}

/// In order, repeats included.
pub fn of_query(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    words(&fold(text), Side::Query, |word| terms.extend(term(word)));
    terms
}
