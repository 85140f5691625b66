use serde::{Deserialize, Serialize};

/// A place in a distributed trace, as the W3C's Trace Context headers give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub id: uuid::Uuid,
    pub span: u64,
    pub is_sampled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl Trace {
    /// A header that is not valid is ignored, as the standard asks.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut parts = traceparent.split('-');
        let mut next = |digits| {
            let is_hex = |part: &&str| {
                part.len() == digits && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            };
            u128::from_str_radix(parts.next().filter(is_hex)?, 16).ok()
        };
        let (version, id, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_valid = id != 0 && span != 0 && version != 0xff && (version > 0 || parts.next().is_none());
        let state = tracestate
            .filter(|state| (1..=512).contains(&state.len()) && !state.contains(char::is_control))
            .map(Into::into);
        is_valid.then(|| Self { id: uuid::Uuid::from_u128(id), span: span as u64, is_sampled: flags & 1 == 1, state })
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let parent = format!("00-{}-{:016x}-0{}", self.id.simple(), self.span, u8::from(self.is_sampled));
        [("traceparent", parent)].into_iter().chain(self.state.clone().map(|state| ("tracestate", state)))
    }
}
