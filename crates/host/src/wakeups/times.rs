//! When a schedule is due.

use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rutter_core::{Millis, Trigger};
use rutter_protocol::When;

const LEAST_INTERVAL_MS: u64 = 1000;
const FURTHEST_MS: u64 = 10 * 366 * 24 * 60 * 60 * 1000;
/// A client's clock, or its request, may be this late.
const LATENESS_MS: u64 = 60_000;
const MAX_CRON_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(super) enum TimeError {
    #[error("that time has passed; give one in the future")]
    Past,
    #[error("a schedule must fire within ten years")]
    Far,
    #[error("the interval must be at least a second")]
    Short,
    #[error("the Host knows no time zone {0:.64}; give a name such as Europe/Lisbon or UTC")]
    Zone(String),
    #[error(
        "that cron expression cannot be used ({0}); give minute, hour, day, month and weekday: 30 9 * * 1-5"
    )]
    Cron(String),
}

/// What is logged of it, and its first due time.
pub(super) fn plan(when: When, now: Millis) -> Result<(Trigger, Option<Millis>), TimeError> {
    let (trigger, due) = match when {
        When::Webhook => return Ok((Trigger::Webhook, None)),
        When::At { at } if at.saturating_add(LATENESS_MS) < now => return Err(TimeError::Past),
        When::At { at } => (Trigger::Once, at),
        When::In { ms } => (Trigger::Once, now.saturating_add(ms)),
        When::Every { ms } if ms < LEAST_INTERVAL_MS => return Err(TimeError::Short),
        When::Every { ms } => (Trigger::Every { ms }, now.saturating_add(ms)),
        When::Cron { expression, zone } => {
            let due = next_match(&expression, &zone, now)?;
            (Trigger::Cron { expression, zone }, due)
        }
    };
    if due.saturating_sub(now) > FURTHEST_MS { Err(TimeError::Far) } else { Ok((trigger, Some(due))) }
}

/// The first due time after both `due` and `now`. So missed firings become one, and a clock that is set back
/// repeats none.
pub(super) fn next(trigger: &Trigger, due: Millis, now: Millis) -> Result<Option<Millis>, TimeError> {
    let after = now.max(due);
    match trigger {
        Trigger::Once | Trigger::Webhook => Ok(None),
        Trigger::Every { ms } => {
            let ms = LEAST_INTERVAL_MS.max(*ms);
            Ok((after - (after - due) % ms).checked_add(ms))
        }
        Trigger::Cron { expression, zone } => next_match(expression, zone, after).map(Some),
    }
}

fn next_match(expression: &str, zone: &str, after: Millis) -> Result<Millis, TimeError> {
    if expression.len() > MAX_CRON_BYTES {
        return Err(TimeError::Cron(format!("it has over {MAX_CRON_BYTES} bytes")));
    }
    let unusable = |error| match error {
        CronError::TimeSearchLimitExceeded => TimeError::Cron("no date matches it".into()),
        error => TimeError::Cron(error.to_string()),
    };
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let cron = parser.parse(expression).map_err(unusable)?;
    let zone = TimeZone::get(zone).map_err(|_| TimeError::Zone(zone.to_owned()))?;
    let second = Timestamp::from_second((after / 1000) as i64).map_err(|_| TimeError::Far)?;
    let found = cron.find_next_occurrence(&second.to_zoned_datetime(zone), false).map_err(unusable)?;
    found.timestamp().as_millisecond().try_into().map_err(|_| TimeError::Past)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Millis {
        time.parse::<Timestamp>().unwrap().as_millisecond() as Millis
    }

    #[test]
    fn a_clock_that_jumps_neither_repeats_a_firing_nor_makes_a_burst() {
        let every = Trigger::Every { ms: 1000 };
        assert_eq!(next(&every, 5000, 5000).unwrap(), Some(6000));
        assert_eq!(next(&every, 5000, 90_500).unwrap(), Some(91_000));
        assert_eq!(next(&every, 5000, 10).unwrap(), Some(6000));
    }

    #[test]
    fn a_daily_time_fires_once_on_the_days_when_clocks_change() {
        let after = |expression: &str, due: &str| {
            let trigger = Trigger::Cron { expression: expression.into(), zone: "America/New_York".into() };
            next(&trigger, at(due), at(due) + 250).unwrap().unwrap()
        };
        assert_eq!(after("30 2 * * *", "2027-03-13T02:30-05"), at("2027-03-14T03:00-04"));
        assert_eq!(after("30 2 * * *", "2027-03-14T03:00-04"), at("2027-03-15T02:30-04"));
        assert_eq!(after("30 1 * * *", "2027-11-07T01:30-04"), at("2027-11-08T01:30-05"));
        assert_eq!(after("30 * * * *", "2027-11-07T01:30-04"), at("2027-11-07T01:30-05"));
    }
}
