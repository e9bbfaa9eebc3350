//! Times and durations, as people write and read them.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use rutter_core::{Millis, Trigger, text};

pub fn duration(text: &str) -> Result<u64, &'static str> {
    let span = text.to_lowercase().parse::<Span>().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let ms = length.and_then(|length| length.as_millis().try_into().ok());
    ms.ok_or("expected a duration such as 90s, 15m, 2h30m, 1d or 1w")
}

/// A time of day stands for its next occurrence.
pub fn instant(text: &str, zone: &TimeZone, now: Timestamp) -> Option<Millis> {
    let text = &with_two_digit_hour(text.trim());
    let exact = text.parse::<ZonedDateTime>().map(|time| time.timestamp()).or_else(|_| text.parse());
    let in_zone = |time: DateTime| zone.to_zoned_datetime(time).ok().map(|time| time.timestamp());
    let next_of_day = || {
        let time = text.parse::<Time>().ok().filter(|_| text.contains(':') && !text.contains(['+', '-']))?;
        let today = now.to_zoned_datetime(zone.clone()).date().to_datetime(time);
        in_zone(today).filter(|time| *time > now).or_else(|| in_zone(today.tomorrow().ok()?))
    };
    let time = match exact {
        Ok(time) => time,
        // The parsers of local times would pass over a [zone], as that of a time of day would over an offset.
        Err(_) if text.contains('[') => return None,
        Err(_) => text.parse().ok().and_then(in_zone).or_else(next_of_day)?,
    };
    Some(time.as_millisecond().try_into().unwrap_or(0))
}

fn with_two_digit_hour(text: &str) -> String {
    let Some((before, rest)) = text.split_once(':') else { return text.to_owned() };
    let (date, hour) = before.split_at(before.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    format!("{date}{}{hour}:{rest}", if hour.len() == 1 { "0" } else { "" })
}

pub fn local(at: Millis) -> String {
    let instant = Timestamp::from_millisecond(at as i64).unwrap_or(Timestamp::MAX);
    instant.to_zoned_datetime(TimeZone::system()).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
}

pub fn when(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Once => "once".to_owned(),
        Trigger::Every { ms } => format!("every {:#}", SignedDuration::from_millis(*ms as i64)),
        Trigger::Cron { expression, zone } => text::one_line(&format!("cron {expression} ({zone})"), 120),
        Trigger::Webhook => "on a signed call".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_its_own_offset_or_else_in_the_zone() {
        let (zone, now) = (TimeZone::fixed(jiff::tz::offset(2)), "2027-01-02T10:00Z".parse().unwrap());
        let read = |text| instant(text, &zone, now).map(|ms| Timestamp::from_millisecond(ms as i64).unwrap());
        for (text, expected) in [
            ("13:00", "2027-01-02T11:00Z"),
            ("9:30", "2027-01-03T07:30Z"),
            ("2027-02-01 9:00", "2027-02-01T07:00Z"),
            ("2027-02-01T09:00:00-05:00", "2027-02-01T14:00Z"),
        ] {
            assert_eq!(read(text), expected.parse().ok(), "{text}");
        }
        for text in ["9", "soon", "17:30+05:00", "17:30[Asia/Tokyo]", "2030-05-01T09:00[Mars/Olympus]"] {
            assert_eq!(read(text), None, "{text}");
        }
        assert_eq!((duration("1d 2H"), duration("-1s").ok()), (Ok(93_600_000), None));
    }
}
