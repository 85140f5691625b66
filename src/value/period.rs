use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A length of time as people write it: `500ms`, `30s`, `2h`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, extend("pattern" = r"^(\d+(\.\d+)? ?[a-zA-Z]+,? ?)+$|^P"))]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        // Whole microseconds, as the store holds them, so that a timer is due there when it is due here.
        let end = start.checked_add(self.0).unwrap_or(Timestamp::MAX);
        Timestamp::from_microsecond(end.as_microsecond()).unwrap_or(end)
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let duration = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match duration.and_then(Duration::try_from) {
            Ok(duration) => Ok(Self(duration)),
            Err(_) => Err(format!("`{text}` is not a length of time\nwrite a number and a unit: 500ms, 30s, 2h or 7d")),
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}
