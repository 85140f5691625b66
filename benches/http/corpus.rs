//! Made-up text on many topics, and an embedding model that gives each text the sum of its words' vectors.

use std::sync::LazyLock;

use fastrand::Rng;

pub const DIMENSIONS: usize = 384;
const COMMON_WORDS: usize = 20_000;
const TOPICS: usize = 500;
const WORDS_PER_TOPIC: usize = 40;

/// By the number in `w123`. A topic's words lie around its centre, and the common words mean little.
static VECTORS: LazyLock<Vec<[i16; DIMENSIONS]>> = LazyLock::new(|| {
    let mut random = Rng::with_seed(1);
    let mut noise = |size: i16| -> [i16; DIMENSIONS] { std::array::from_fn(|_| random.i16(-size..=size)) };
    let mut vectors: Vec<_> = (0..COMMON_WORDS).map(|_| noise(2)).collect();
    for _ in 0..TOPICS {
        let centre = noise(4);
        vectors
            .extend((0..WORDS_PER_TOPIC).map(|_| noise(6)).map(|own| std::array::from_fn(|at| centre[at] + own[at])));
    }
    vectors
});

/// Half of its words are on two topics, and half are common ones, as frequent as Zipf's law has them.
pub fn text(seed: u64, words: usize) -> String {
    let mut random = Rng::with_seed(seed);
    let topics = [random.usize(..TOPICS), random.usize(..TOPICS)];
    let word = |place: usize| match place % 2 {
        0 => COMMON_WORDS + topics[usize::from(place % 6 == 4)] * WORDS_PER_TOPIC + random.usize(..WORDS_PER_TOPIC),
        _ => (COMMON_WORDS as f64).powf(random.f64()) as usize - 1,
    };
    (0..words).map(word).map(|number| format!("w{number} ")).collect::<String>().trim_end().into()
}

pub fn embed(text: &str) -> Vec<i16> {
    let words = text.split_whitespace().filter_map(|word| VECTORS.get(word.strip_prefix('w')?.parse::<usize>().ok()?));
    words.fold([0; DIMENSIONS], |sum, word| std::array::from_fn(|at| sum[at] + word[at])).into()
}

/// The ten of `texts` that are nearest, given their vectors.
pub fn exact_top_ten<'a>(query: &str, texts: impl Iterator<Item = &'a (String, Vec<i16>)>) -> Vec<&'a str> {
    let dot = |a: &[i16], b: &[i16]| a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b)).sum::<i32>() as f64;
    let query = embed(query);
    let mut ranked: Vec<_> =
        texts.map(|(text, vector)| (dot(&query, vector) / dot(vector, vector).sqrt(), text.as_str())).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().take(10).map(|(_, text)| *text).collect()
}
