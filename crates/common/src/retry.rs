//! How long to wait before trying again.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// The longest wait that backing off alone leads to.
pub const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The longest wait that another party can ask for.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The wait after the `failures`-th failure in a row: one second, doubling to five minutes, jittered.
pub fn backoff(failures: u32) -> Duration {
    let doubled = Duration::from_secs(1 << failures.saturating_sub(1).min(9));
    doubled.min(MAX_BACKOFF.mul_f64(0.8)).mul_f64(1.0 + fastrand::f64() / 4.0)
}

/// The wait that a reply's `Retry-After` asks for, in seconds or as a date, up to [`MAX_RETRY_AFTER`].
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let now = date(headers).unwrap_or_else(SystemTime::now);
            httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?
        }
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// The sender's clock, from a reply's `Date`.
pub fn date(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(http::header::DATE)?.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_runs_from_a_second_to_five_minutes() {
        for (failures, low, high) in [(0, 1.0, 1.25), (1, 1.0, 1.25), (4, 8.0, 10.0), (u32::MAX, 240.0, 300.0)] {
            assert!((low..=high).contains(&backoff(failures).as_secs_f64()), "{failures}");
        }
    }

    #[test]
    fn retry_after_is_read_by_the_senders_clock_and_bounded() {
        let seconds = |value: &'static str| {
            let mut headers = HeaderMap::new();
            headers.insert("date", "Sun, 06 Nov 1994 08:49:00 GMT".parse().unwrap());
            headers.insert("retry-after", value.parse().unwrap());
            retry_after(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(37));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        assert_eq!(seconds("soon"), None);
    }
}
