//! The `stream_mode` of a request.

use super::refusals::unsupported;
use crate::api::Problem;
use crate::value::{excerpt, listed};

#[derive(Clone, Copy)]
pub struct Modes {
    pub values: bool,
    pub updates: bool,
    pub messages: Option<MessageFormat>,
    pub subgraphs: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MessageFormat {
    /// `messages-tuple`: each event has the next chunk of a reply.
    Chunks,
    /// `messages`: each event has the whole reply so far.
    Cumulative,
}

impl Modes {
    pub const SUPPORTED: [&str; 4] = ["values", "updates", "messages-tuple", "messages"];

    /// The hooks add modes of their own to those that an application asks for. So an unsupported mode is an error only
    /// if the stream would be empty.
    pub fn parse(names: &[impl AsRef<str>], subgraphs: bool) -> Result<Self, Problem> {
        let requested = Self::SUPPORTED.map(|supported| names.iter().any(|name| name.as_ref() == supported));
        if !requested.contains(&true) {
            let reason = format!("expected one of {}, got {}", listed(Self::SUPPORTED), excerpt(&listed(names), 200));
            return Err(unsupported("stream_mode", &reason));
        }
        let [values, updates, has_chunks, has_cumulative] = requested;
        // Given both, LangGraph's server also sends only chunks.
        let messages = match (has_chunks, has_cumulative) {
            (true, _) => Some(MessageFormat::Chunks),
            (false, true) => Some(MessageFormat::Cumulative),
            (false, false) => None,
        };
        Ok(Self { values, updates, messages, subgraphs })
    }

    /// What a client asks with to get the same events again.
    pub fn query(self) -> String {
        let has_chunks = self.messages == Some(MessageFormat::Chunks);
        let has_cumulative = self.messages == Some(MessageFormat::Cumulative);
        let modes = Self::SUPPORTED.into_iter().zip([self.values, self.updates, has_chunks, has_cumulative]);
        let names = modes.filter(|(_, is_requested)| *is_requested).map(|(name, _)| name);
        names.fold(format!("stream_subgraphs={}", self.subgraphs), |query, name| query + "&stream_mode=" + name)
    }
}
