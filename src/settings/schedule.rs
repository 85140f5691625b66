use croner::Cron;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::IfBusy;
use crate::value::{JsonMap, Name, Period, Usd, is_id};
use crate::yaml::Place;

/// Starts a workflow at the times of a cron expression, once however many replicas there are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Minute, hour, day of the month, month and day of the week, such as `0 9 * * MON-FRI`. Seconds may come first.
    #[schemars(with = "String")]
    pub cron: Times,
    /// An IANA name, such as `Europe/Berlin`. UTC unless given.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub time_zone: Zone,
    pub workflow: Name,
    #[serde(default)]
    pub input: JsonMap,
    pub tenant: Option<Name>,
    pub user_id: Option<Name>,
    pub max_cost_usd: Option<Usd>,
    /// One thread for all its runs. Without it, each has a new one.
    pub thread_id: Option<Name>,
    /// What a run does if that thread is busy. It is left out unless this says otherwise.
    pub if_busy: Option<IfBusy>,
    /// How late a run may still start, if no server was up at its time. No limit unless given.
    pub catch_up: Option<Period>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Times(Cron, pub String);

impl TryFrom<String> for Times {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(cron) => check_steps(&text).map(|()| Self(cron, text)),
            Err(error) => Err(format!(
                "`{text}` is not a cron expression: {error}\nwrite minute, hour, day, month and weekday, such as \"0 9 * * MON-FRI\""
            )),
        }
    }
}

/// A step restarts with each cycle of its field, so `*/90` in the minutes would match minute 0 of every hour.
fn check_steps(expression: &str) -> Result<(), String> {
    const FIELD_SIZES: [(&str, u32); 6] =
        [("second", 60), ("minute", 60), ("hour", 24), ("day of the month", 31), ("month", 12), ("day of the week", 7)];
    let fields: Vec<_> = expression.split_whitespace().collect();
    let omits_seconds = fields.len() == 5;
    for (field, (name, size)) in fields.iter().zip(&FIELD_SIZES[usize::from(omits_seconds)..]) {
        let mut steps =
            field.split(',').filter_map(|item| item.split_once('/')?.1.split('#').next()?.parse::<u32>().ok());
        if let Some(step) = steps.find(|step| step > size) {
            return Err(format!(
                "the step of the {name} must be at most {size}, got {step} in `{expression}`\n\
                 a step restarts with each cycle of its field; put it in a larger field, or use several schedules"
            ));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        TimeZone::get(&name)
            .map(Self)
            .map_err(|_| format!("there is no time zone `{name}`\nwrite an IANA name, such as Europe/Berlin"))
    }
}

impl Schedule {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = jiff::ZonedDateTime::new(Timestamp::from_second(time.as_second()).ok()?, self.time_zone.0.clone());
        self.cron.0.find_next_occurrence(&time, false).ok().map(|next| next.timestamp())
    }

    /// The last occurrence that is later than `start` and not later than `end`.
    pub fn find_last_occurrence(&self, start: Timestamp, end: Timestamp) -> Option<Timestamp> {
        let first = self.next_after(start).filter(|time| *time <= end)?;
        // The window doubles, so that a long downtime does not cost one iteration for each missed occurrence.
        let mut window = SignedDuration::from_secs(1);
        while end.duration_since(first) > window {
            let times = std::iter::successors(self.next_after(end - window), |time| self.next_after(*time));
            if let Some(last) = times.take_while(|time| *time <= end).last() {
                return Some(last);
            }
            window *= 2;
        }
        std::iter::successors(Some(first), |time| self.next_after(*time)).take_while(|time| *time <= end).last()
    }

    pub(super) fn check(&self, place: Place) {
        if self.next_after(Timestamp::now()).is_none() {
            place.at("cron").fault("this time never comes", "check the day of the month");
        }
        for (key, _) in [("user_id", &self.user_id), ("thread_id", &self.thread_id)]
            .iter()
            .filter(|(_, id)| id.as_ref().is_some_and(|id| !is_id(id)))
        {
            place.at(key).fault(format!("`{key}` must be 1 to 200 characters"), "change it, or leave it out");
        }
        if self.if_busy.is_some() && self.thread_id.is_none() {
            place
                .key("if_busy")
                .fault("each run has a new thread, which is never busy", "give a `thread_id` for all runs to share");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_schedule(cron: &str) -> Schedule {
        serde_json::from_value(json!({ "cron": cron, "time_zone": "Europe/Berlin", "workflow": "w" })).unwrap()
    }

    #[test]
    fn a_step_may_not_exceed_its_field() {
        for expression in ["*/60 */24 */31 */12 */7", "*/60 * * * * *", "0 0 1 1 * * */100", "@daily"] {
            assert_eq!(check_steps(expression), Ok(()), "{expression}");
        }
        for (expression, expected) in [
            ("*/90 * * * *", "minute must be at most 60, got 90"),
            ("*/61 * * * * *", "second must be at most 60, got 61"),
            ("0 0 1,2-20/36 * * *", "hour must be at most 24, got 36"),
            ("0 0 * * MON-FRI/14", "week must be at most 7, got 14"),
        ] {
            assert!(check_steps(expression).unwrap_err().contains(expected), "{expression}");
        }
    }

    #[test]
    fn the_last_occurrence_matches_a_full_scan_across_daylight_saving_changes() {
        let mut random = fastrand::Rng::with_seed(8);
        for change in ["2027-03-28T01:00:00Z", "2027-10-31T01:00:00Z"] {
            let change: Timestamp = change.parse().unwrap();
            for schedule in ["30 2 * * *", "*/20 * * * *", "0 9 * * MON"].map(create_schedule) {
                for _ in 0..100 {
                    let start = change - SignedDuration::from_mins(random.i64(1..4000));
                    let end = change + SignedDuration::from_mins(random.i64(0..240));
                    let times = std::iter::successors(schedule.next_after(start), |time| schedule.next_after(*time));
                    let expected = times.take_while(|time| *time <= end).last();
                    assert_eq!(schedule.find_last_occurrence(start, end), expected, "{start} to {end}");
                }
            }
        }
    }
}
