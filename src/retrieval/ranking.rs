//! One score from a text's keywords and its vector.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Library;
use crate::store::Vector;

/// How many results a search gives.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(inline, extend("minimum" = 1, "maximum" = 100, "default" = Self::default().0))]
pub struct Limit(pub usize);

impl Default for Limit {
    fn default() -> Self {
        Self(5)
    }
}

impl TryFrom<i64> for Limit {
    type Error = &'static str;

    fn try_from(limit: i64) -> Result<Self, Self::Error> {
        (1..=100).contains(&limit).then_some(Self(limit as usize)).ok_or("give 1 to 100")
    }
}

/// Either half of a search can be asked for alone, to see what it adds.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SearchMode")]
pub enum Mode {
    #[default]
    Hybrid,
    Keywords,
    Vectors,
}

impl Library {
    /// From 0 to 1, or `None` for a text that has nothing to do with the query. `keywords` is a share, as the index gives it.
    pub(super) fn relevance(&self, keywords: f32, similarity: Option<f32>, mode: Mode) -> Option<f32> {
        let by_words = 1.0 - (-1.5 * keywords).exp();
        match self.project.settings.embeddings.as_ref().zip(similarity) {
            Some((_, similarity)) if mode == Mode::Vectors => Some(similarity.max(0.0)),
            Some((settings, similarity)) if keywords > 0.0 || similarity >= settings.min_similarity => {
                Some(settings.weight * similarity.clamp(0.0, 1.0) + (1.0 - settings.weight) * by_words)
            }
            _ => (keywords > 0.0).then_some(by_words),
        }
    }
}

/// `None` for vectors of different sizes, which cannot be of one model.
pub fn cosine(a: &Vector, b: &Vector) -> Option<f32> {
    // Sixteen sums side by side, which the compiler turns into vector instructions.
    let ((left, left_rest), (right, right_rest)) = (a.0.as_chunks::<16>(), b.0.as_chunks::<16>());
    let sums = left
        .iter()
        .zip(right)
        .fold([0.0; 16], |sums: [f32; 16], (a, b)| std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]));
    (a.0.len() == b.0.len()).then(|| sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b)).sum())
}

/// To four significant digits, so that both stores give the same.
pub fn shown(score: f32) -> f64 {
    format!("{score:.3e}").parse().unwrap_or(0.0)
}
