//! Shares a budget of tokens among the layers of an agent's memory.

/// An estimate that needs no tokenizer: four characters of ASCII make a token, and any other is one.
pub fn tokens(text: &str) -> usize {
    text.chars().map(quarters).sum::<usize>().div_ceil(4)
}

fn quarters(c: char) -> usize {
    if c.is_ascii() { 1 } else { 4 }
}

/// The start of a text, marked if that is not all of it.
pub fn cut(text: &str, max_tokens: usize) -> String {
    if tokens(text) <= max_tokens {
        return text.into();
    }
    format!("{}…", split_at_tokens(text, max_tokens.saturating_sub(1)).0)
}

/// Splits `text` after its longest prefix of at most `max_tokens`.
pub fn split_at_tokens(text: &str, max_tokens: usize) -> (&str, &str) {
    let mut quarter_count = 0;
    let end = text.find(|c| {
        quarter_count += quarters(c);
        quarter_count > max_tokens * 4
    });
    text.split_at(end.unwrap_or(text.len()))
}

/// Each layer gets what it needs of its share, and then, in order, of what the others have left.
pub fn share(budget: usize, weights: [f64; 3], needs: [usize; 3]) -> [usize; 3] {
    let whole: f64 = weights.iter().sum();
    let mut given = [0, 1, 2].map(|layer| needs[layer].min((budget as f64 * weights[layer] / whole) as usize));
    for layer in (0..3).filter(|layer| weights[*layer] > 0.0) {
        given[layer] = needs[layer].min(given[layer] + budget.saturating_sub(given.iter().sum()));
    }
    given
}

/// The size to cut the longest texts to, so that all fit together; `None` if they do already.
pub fn level(mut sizes: Vec<usize>, mut room: usize) -> Option<usize> {
    sizes.sort();
    for (place, size) in sizes.iter().enumerate() {
        let even = room / (sizes.len() - place);
        if *size > even {
            return Some(even);
        }
        room -= size;
    }
    None
}
