//! Searching one user's memories. They are few, so all are read and ranked exactly.

use std::time::Instant;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::note::action_in;
use super::{Memory, when};
use crate::retrieval::keywords::Keywords;
use crate::retrieval::ranking::{Limit, Mode, cosine, shown};
use crate::retrieval::{Asker, Error, Library};
use crate::store::Vector;
use crate::value::{Json, Period, aside};

/// A match under this share of the best one's relevance is left out, or being new would be enough to outrank it.
const LEAST_OF_BEST: f32 = 0.4;
/// What stands for the relevance of a memory that only falls in the time asked for.
const IN_TIME: f32 = 0.5;
/// The decay for a query that says "last time", if the settings have no `half_life`.
const LAST_TIME_HALF_LIFE: Period = Period::seconds(7 * 86_400);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct RecallRequest {
    pub query: String,
    #[serde(default)]
    pub limit: Limit,
    #[serde(default)]
    pub min_score: f32,
    /// Such as `Europe/Paris`: where the query's "yesterday" is.
    pub time_zone: Option<String>,
    #[serde(default)]
    pub mode: Mode,
    /// "It should have come yesterday" names a time without asking about it. So if nothing of that time fits, what
    /// fits from other times is given too.
    #[serde(skip)]
    pub is_lenient: bool,
}

impl Library {
    pub async fn recall(&self, asker: &mut Asker, request: RecallRequest) -> Result<Vec<Json>, Error> {
        let (settings, began, now, user_id) =
            (&self.project.settings.memory, Instant::now(), Timestamp::now(), asker.user()?.clone());
        let zone = TimeZone::get(request.time_zone.as_ref().unwrap_or(&settings.time_zone));
        let zone = zone.map_err(|_| {
            Error::invalid("invalid_arguments", "time_zone", "`time_zone` is not a zone's name, such as Europe/Paris")
        })?;
        let (mut query, window) =
            when::read(&crate::value::excerpt(&request.query, 4000).nfkc().collect::<String>(), &zone, now);
        if let Some(action) = action_in(&query, settings) {
            query = format!("{}: {query}", action.replace('_', " "));
        }
        let model = self.embedder.as_ref().filter(|_| request.mode != Mode::Keywords).map(|embedder| &*embedder.id);
        let memories = self.load_memories(asker, model).await?;
        let similarities = if model.is_some() {
            self.similarities(asker, &query, &memories).await?
        } else {
            vec![None; memories.len()]
        };
        let index = || {
            let mut index = Keywords::default();
            memories.iter().for_each(|memory| index.add(&memory.note.description()));
            index.scores(&query)
        };
        let by_words = if memories.len() > 500 { aside(index) } else { index() };

        let relevance = |place: usize| self.relevance(by_words[place], similarities[place], request.mode);
        let is_in_time = |place: &usize| {
            window.as_ref().is_none_or(|window| window.contains(&memories[*place].note.at.unwrap_or(now)))
        };
        let is_pinned = |index: usize| memories[index].note.is_pinned();
        let matching = |places: &mut dyn Iterator<Item = usize>| {
            let found: Vec<_> = places.filter_map(|place| Some((place, relevance(place)?))).collect();
            let best = found.iter().fold(0.0, |best, (_, relevance)| relevance.max(best));
            found.into_iter().filter(move |(index, relevance)| {
                *relevance >= best * LEAST_OF_BEST || is_pinned(*index) || request.mode == Mode::Vectors
            })
        };
        let mut found: Vec<_> = matching(&mut (0..memories.len()).filter(is_in_time)).collect();
        let is_by_time = found.is_empty() && window.is_some();
        let is_only_timely = |place: &usize| is_by_time && is_in_time(place);
        if is_by_time {
            found.extend((0..memories.len()).filter(is_in_time).map(|place| (place, IN_TIME)));
        }
        // "Order dinner for today" must still find a pinned allergy.
        let ignores_window = |index: usize| is_pinned(index) || (request.is_lenient && is_by_time);
        found.extend(matching(&mut (0..memories.len()).filter(|index| !is_in_time(index) && ignores_window(*index))));

        let prefers_recent = window.as_ref().is_some_and(|window| when::is_unbounded(window, &zone));
        let half_life = settings.half_life.or(prefers_recent.then_some(LAST_TIME_HALF_LIFE));
        // As powers of two, which keep the order of memories too old for their scores to be told from zero.
        let half_lives = |index: usize| match half_life {
            Some(half_life) if !is_pinned(index) => {
                now.duration_since(memories[index].note.at.unwrap_or(now)).as_secs_f64() / half_life.0.as_secs_f64()
            }
            _ => 0.0,
        };
        let mut ranked: Vec<_> = found
            .into_iter()
            .map(|(place, relevance)| (f64::from(relevance).log2() - half_lives(place), relevance, place))
            .collect();
        let tie_breaker = |index: usize| (std::cmp::Reverse(memories[index].note.at), memories[index].stored.id);
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| tie_breaker(a.2).cmp(&tie_breaker(b.2))));
        ranked.retain(|(power, ..)| power.exp2() as f32 >= request.min_score);
        // A weak match must not take the only slot from the memory that answers the query.
        let best_relevance = ranked.iter().map(|(_, relevance, _)| *relevance).fold(0.0_f32, f32::max);
        let min_relevance = if request.limit.0 == 1 { best_relevance * LEAST_OF_BEST } else { 0.0 };
        truncate_with_reserve(&mut ranked, request.limit.0, |(_, relevance, index)| {
            is_pinned(*index) && !is_only_timely(index) && *relevance >= min_relevance
        });
        let view = |&(power, relevance, place): &(f64, f32, usize)| {
            let mut view = memories[place].view();
            (view["score"], view["relevance"]) =
                (shown(power.exp2() as f32).into(), (!is_only_timely(&place)).then(|| shown(relevance)).into());
            view["similarity"] = similarities[place].map(shown).into();
            view
        };
        let items: Vec<_> = ranked.iter().map(view).collect();
        self.note_search(asker, "memory", began, &items, |tally| {
            ranked.iter().filter(|(.., place)| !(request.is_lenient && is_only_timely(place))).for_each(
                |(.., place)| {
                    *tally
                        .memories
                        .entry((asker.tenant.clone(), user_id.clone(), memories[*place].stored.id))
                        .or_default() += 1
                },
            );
        });
        Ok(items)
    }

    /// Each memory's cosine with the query. A batch of those that lack a vector is embedded with it; the rest are found by their words meanwhile.
    async fn similarities(
        &self,
        asker: &mut Asker,
        query: &str,
        memories: &[Memory],
    ) -> Result<Vec<Option<f32>>, Error> {
        let Some(embedder) = self.embedder.as_ref().filter(|_| !memories.is_empty()) else { return Ok(Vec::new()) };
        let mut lacking: Vec<_> =
            (0..memories.len()).filter(|place| memories[*place].stored.vector.is_none()).collect();
        // One that the model refuses must not always stand before the others.
        fastrand::shuffle(&mut lacking);
        lacking.truncate((embedder.batch() - 1).max(1));
        let texts = lacking.iter().map(|place| memories[*place].note.description()).collect();
        let Some((query, vectors)) = self.embed_query(asker, query, texts).await? else {
            return Ok(vec![None; memories.len()]);
        };
        let stored = memories.iter().map(|memory| cosine(&query, &Vector::from_bytes(memory.stored.vector.as_ref()?)));
        let (mut similarities, mut rows): (Vec<_>, _) = (stored.collect(), Vec::new());
        for (place, vector) in lacking.into_iter().zip(&vectors) {
            similarities[place] = cosine(&query, vector);
            rows.push((memories[place].stored.id, memories[place].stored.digest, vector));
        }
        if !rows.is_empty() {
            self.store.embed_memories(&asker.tenant, asker.user()?, &embedder.id, rows).await?;
        }
        Ok(similarities)
    }
}

/// Truncates `items` to `limit`, in order. Up to half of the limit, or its only slot, is reserved for the first items
/// that satisfy `is_reserved`, so that many similar memories cannot displace a pinned match.
fn truncate_with_reserve<T>(items: &mut Vec<T>, limit: usize, is_reserved: impl Fn(&T) -> bool) {
    let mut reserved_slots = items.iter().filter(|item| is_reserved(item)).count().min((limit / 2).max(1)).min(limit);
    let mut open_slots = limit - reserved_slots;
    items.retain(|item| {
        let slots = if reserved_slots > 0 && is_reserved(item) { &mut reserved_slots } else { &mut open_slots };
        let has_slot = *slots > 0;
        *slots = slots.saturating_sub(1);
        has_slot
    });
}
