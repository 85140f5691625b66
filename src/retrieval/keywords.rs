//! An inverted index, ranked by BM25. A collection keeps one; a user's memories get one for each recall.

use std::collections::HashMap;

use super::terms::{self, Side};

const K1: f32 = 1.5;
const B: f32 = 0.75;
/// A whole ticket may be the query. Its first words say what it is about.
const MOST_QUERY_TERMS: usize = 256;

#[derive(Default)]
pub struct Keywords {
    /// For each term, the texts that hold it and how often.
    postings: Vec<Vec<(u32, u16)>>,
    terms: HashMap<Box<str>, u32>,
    /// Each word's term, which saves stemming it again.
    words: HashMap<Box<str>, Option<u32>>,
    /// In terms. `None` for a text that has been removed.
    lengths: Vec<Option<u16>>,
    live: usize,
    total_length: usize,
}

impl Keywords {
    /// Texts are numbered from 0, in the order in which they are added.
    pub fn add(&mut self, text: &str) {
        let (number, mut length) = (self.lengths.len() as u32, 0_u16);
        terms::words(&terms::append_dehyphenated_words(terms::fold(text)), Side::Text, |word| {
            let Some(term) = self.words.get(word).copied().unwrap_or_else(|| self.learn(word)) else { return };
            length = length.saturating_add(1);
            match self.postings[term as usize].last_mut() {
                Some((last, count)) if *last == number => *count = count.saturating_add(1),
                _ => self.postings[term as usize].push((number, 1)),
            }
        });
        self.lengths.push(Some(length));
        (self.live, self.total_length) = (self.live + 1, self.total_length + usize::from(length));
    }

    fn learn(&mut self, word: &str) -> Option<u32> {
        let term = terms::term(word).map(|stem| {
            *self.terms.entry(stem.into()).or_insert_with(|| {
                self.postings.push(Vec::new());
                self.postings.len() as u32 - 1
            })
        });
        self.words.insert(word.into(), term);
        term
    }

    pub fn remove(&mut self, number: usize) {
        if let Some(length) = self.lengths[number].take() {
            (self.live, self.total_length) = (self.live - 1, self.total_length - usize::from(length));
        }
    }

    pub fn is_mostly_removed(&self) -> bool {
        self.live * 2 < self.lengths.len()
    }

    /// Each text's BM25, as a share of what a text with each of the query's words once would get. So scores can be
    /// compared between queries, and with cosines.
    pub fn scores(&self, query: &str) -> Vec<f32> {
        let (mut scores, mut whole) = (vec![0.0; self.lengths.len()], 0.0);
        let (live, mean_length) = (self.live as f32, self.total_length as f32 / self.live as f32);
        for term in terms::of_query(query).into_iter().take(MOST_QUERY_TERMS) {
            let postings = self.terms.get(&*term).map_or(&[][..], |term| &self.postings[*term as usize]);
            let present = postings.iter().filter_map(|&(text, count)| {
                Some((text as usize, f32::from(count), f32::from(self.lengths[text as usize]?)))
            });
            let holders =
                if self.live == self.lengths.len() { postings.len() } else { present.clone().count() }.max(1) as f32;
            let rarity = (1.0 + (live - holders + 0.5) / (holders + 0.5)).ln();
            whole += rarity;
            present.for_each(|(text, count, length)| {
                scores[text] += rarity * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * length / mean_length))
            });
        }
        scores.iter_mut().filter(|score| **score > 0.0).for_each(|score| *score /= whole);
        scores
    }
}
