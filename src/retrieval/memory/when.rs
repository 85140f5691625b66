//! The time that a query speaks of, in English, Chinese or Japanese.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use regex::{Captures, Regex};

/// From today and a number that was said, the first day and the one after the last.
type Days = fn(Date, i32) -> (Date, Date);

fn ago(today: Date, days: i32) -> (Date, Date) {
    (today - days.days(), today - (days - 1).days())
}

fn around(day: Date, days: i32) -> (Date, Date) {
    (day - days.days(), day + (days + 1).days())
}

fn week(today: Date, weeks_ago: i32) -> (Date, Date) {
    let monday = today - i32::from(today.weekday().to_monday_zero_offset()).days() - weeks_ago.weeks();
    (monday, monday + 1.week())
}

fn month(today: Date, months_ago: i32) -> (Date, Date) {
    (today.first_of_month() - months_ago.months(), today.first_of_month() - (months_ago - 1).months())
}

/// The English words, the others, and the days meant. The first that is found holds. `#` is a number.
const PHRASES: [(&str, &str, Days); 13] = [
    ("day before yesterday", "前天|一昨日|おととい", |today, _| ago(today, 2)),
    ("yesterday|last night", "昨天|昨日|昨晚|昨夜|きのう", |today, _| ago(today, 1)),
    ("today|this morning", "今天|今日|今朝|きょう", |today, _| ago(today, 0)),
    ("# days? ago", "#天前|#日前", ago),
    ("# weeks? ago", "#周前|#週間前", |today, weeks| around(today - weeks.weeks(), 4)),
    ("# months? ago", "#个月前|#[ヶかカ]月前", |today, months| around(today - months.months(), 15)),
    ("(?:last|past) # days", "(?:最近|过去)#天|過去#日", |today, days| (today - days.days(), today + 1.day())),
    ("past week|the last week", "(?:最近|过去)一周", |today, _| (today - 7.days(), today + 1.day())),
    ("last week", "上周|上週|上个?星期|先週", |today, _| week(today, 1)),
    ("this week", "[这本]周|这个?星期|今週", |today, _| week(today, 0)),
    ("last month", "上个月|上個月|上月|先月", |today, _| month(today, 1)),
    ("this month", "这个月|本月|今月", |today, _| month(today, 0)),
    ("last time|previous time", "上一?次|前回|この前", |today, _| (EARLIEST_DATE, today + 1.day())),
];
const EARLIEST_DATE: Date = Date::constant(1970, 1, 1);
const ENGLISH: [&str; 10] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
const CHINESE: &str = "一二三四五六七八九";
/// Words whose last character would otherwise begin a phrase, as 之前 does in 之前天猫.
const OTHER_WORDS: [&str; 8] = ["之前", "以前", "目前", "提前", "当前", "如今", "成本", "基本"];

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let (in_english, in_others) =
        (format!("([0-9]{{1,3}}|a|{})", ENGLISH.join("|")), format!("([0-9]{{1,3}}|[{CHINESE}两十]{{1,3}})"));
    let pattern = |(english, others, _): &(&str, &str, Days)| {
        format!(r"(?i-u:\b(?:{})\b)|{}", english.replace('#', &in_english), others.replace('#', &in_others))
    };
    PHRASES.iter().map(|phrase| Regex::new(&pattern(phrase)).expect("a valid pattern")).collect()
});

fn number(said: &str) -> i32 {
    let digit = |text: &str| {
        CHINESE.chars().position(|c| text.replace('两', "二").starts_with(c)).map(|place| place as i32 + 1)
    };
    let english = ENGLISH.iter().position(|word| word.eq_ignore_ascii_case(said)).map(|place| place as i32 + 1);
    let tens = said.split_once('十').map(|(tens, ones)| digit(tens).unwrap_or(1) * 10 + digit(ones).unwrap_or(0));
    said.parse().ok().or(english).or(tens).or(digit(said)).unwrap_or(1)
}

/// The query without its words of time, and the time that they stand for. "Last time" stands for any:
/// see [`is_unbounded`].
pub fn read(query: &str, zone: &TimeZone, now: Timestamp) -> (String, Option<Range<Timestamp>>) {
    let stands_alone = |said: &Captures| {
        let (before, rest) = query.split_at(said.get_match().start());
        !OTHER_WORDS.iter().any(|word| before.ends_with(&word[..3]) && rest.starts_with(&word[3..]))
    };
    let found = PATTERNS
        .iter()
        .zip(PHRASES)
        .find_map(|(pattern, (.., days))| Some((pattern.captures_iter(query).find(stands_alone)?, days)));
    let Some((said, days)) = found else { return (query.into(), None) };
    let (first, end) = days(
        zone.to_datetime(now).date(),
        said.iter().skip(1).flatten().next().map_or(0, |said| number(said.as_str())),
    );
    let start = |day: Date| zone.to_timestamp(day.into()).unwrap_or(now);
    let words = said.get_match().range();
    (format!("{} {}", &query[..words.start], &query[words.end..]), Some(start(first)..start(end)))
}

/// Whether `window` stands for "last time", which selects no period but asks for the most recent match.
pub fn is_unbounded(window: &Range<Timestamp>, zone: &TimeZone) -> bool {
    zone.to_datetime(window.start).date() == EARLIEST_DATE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phrase_stands_for_its_days_in_the_askers_zone() {
        // In Tokyo it is already Wednesday the 3rd.
        let (zone, now) = (TimeZone::get("Asia/Tokyo").unwrap(), "2027-03-02T20:00:00Z".parse().unwrap());
        let cases = [
            ("Yesterday's order", "03-02 03-03"),
            ("the day before yesterday", "03-01 03-02"),
            ("一昨日の注文", "03-01 03-02"),
            ("3 days ago", "02-28 03-01"),
            ("三天前的订单", "02-28 03-01"),
            ("Two weeks ago", "02-13 02-22"),
            ("十二天前", "02-19 02-20"),
            ("先週", "02-22 03-01"),
            ("in the last 7 days", "02-24 03-04"),
            ("上个月", "02-01 03-01"),
            ("this month", "03-01 04-01"),
        ];
        for (query, days) in cases {
            let window = read(query, &zone, now).1.unwrap();
            assert_eq!(
                [window.start, window.end].map(|at| zone.to_datetime(at).strftime("%m-%d").to_string()).join(" "),
                days,
                "{query}"
            );
        }
        for timeless in ["the blast week", "之前天猫买的水壶"] {
            assert_eq!(read(timeless, &zone, now), (timeless.into(), None));
        }
        assert_eq!(read("之前天猫的订单是前天的", &zone, now).0, "之前天猫的订单是 的");
    }
}
