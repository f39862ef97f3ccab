//! Rate limits, which pause every token that shares the credential.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use common::retry::MAX_RETRY_AFTER;
use common::{Problem, Remedy, lock};
use tokio::time::Instant;

common::reasons! {
    /// The reason of a problem that starts a pause.
    pub enum Limit { RateLimited }
}
pub const RATE_LIMITED: &str = Limit::RateLimited.word();
/// What GitHub asks for when its reply names no time. It doubles with each limit in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
/// Paused tokens come back over this long at most, and not all at once.
const SPREAD: Duration = Duration::from_secs(10);

type Account = [u8; 32];

/// The credentials that have hit a rate limit lately.
#[derive(Default)]
pub struct Pauses(Mutex<BTreeMap<Account, Pause>>);

struct Pause {
    until: Instant,
    in_a_row: u32,
}

impl Pauses {
    /// Fails while `account`, whose source is `credentials`, is paused.
    pub fn check(&self, account: &Account, credentials: &str) -> Result<(), Problem> {
        let left = lock(&self.0).get(account).map(|pause| pause.until.saturating_duration_since(Instant::now()));
        left.filter(|left| !left.is_zero()).map_or(Ok(()), |left| Err(paused(credentials, left)))
    }

    /// Passes on the result of a call, having started a pause if it is a rate limit.
    pub fn note<T>(&self, account: Account, credentials: &str, result: Result<T, Problem>) -> Result<T, Problem> {
        let (now, mut pauses) = (Instant::now(), lock(&self.0));
        let remedy = match &result {
            Err(problem) if Limit::of(problem).is_some() => problem.remedy,
            Ok(_) if pauses.get(&account).is_some_and(|pause| pause.until <= now) => {
                pauses.remove(&account);
                return result;
            }
            _ => return result,
        };
        pauses.retain(|_, pause| now < pause.until + MAX_RETRY_AFTER);
        let pause = pauses.entry(account).or_insert(Pause { until: now, in_a_row: 0 });
        // Calls that were under way together hit the same limit.
        pause.in_a_row += u32::from(pause.until <= now);
        let wait = match remedy {
            Remedy::RetryAfter(wait) => wait.max(Duration::from_secs(1)),
            _ => FIRST_PAUSE * (1 << pause.in_a_row.saturating_sub(1).min(6)),
        };
        pause.until = pause.until.max(now + wait.min(MAX_RETRY_AFTER));
        Err(paused(credentials, pause.until - now))
    }
}

fn paused(credentials: &str, left: Duration) -> Problem {
    let message = format!(
        "the credentials of {credentials} have hit the issuer's rate limit, so all their tokens wait \
         until it ends; if this recurs, spread the tokens over more credentials"
    );
    Problem::new(RATE_LIMITED, message, Remedy::RetryAfter(left + (left / 10).min(SPREAD).mul_f64(fastrand::f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(pauses: &Pauses, remedy: Remedy) -> u64 {
        match pauses.note::<()>([1; 32], "Secret a/b", Err(Problem::new(RATE_LIMITED, "", remedy))) {
            Err(Problem { remedy: Remedy::RetryAfter(wait), .. }) => wait.as_secs(),
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_pauses_its_credential_and_no_other_for_as_long_as_it_asks() {
        let (pauses, key) = (Pauses::default(), "Secret other/copy");
        assert!((100..=110).contains(&hit(&pauses, Remedy::RetryAfter(Duration::from_secs(100)))));
        assert_eq!(pauses.note([1; 32], key, Ok(())), Ok(()), "a call that was under way ends no pause");
        tokio::time::advance(Duration::from_secs(99)).await;
        assert!(pauses.check(&[1; 32], key).unwrap_err().message.contains("Secret other/copy"));
        assert_eq!(pauses.check(&[2; 32], key), Ok(()));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(pauses.check(&[1; 32], key), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_without_a_time_doubles_from_a_minute_until_a_call_succeeds() {
        let pauses = Pauses::default();
        for least in [60, 120, 240, 480, 960, 1920, 3600, 3600] {
            for _call_under_way in 0..3 {
                assert!((least..=least + 10).contains(&hit(&pauses, Remedy::Retry)), "{least}");
            }
            tokio::time::advance(Duration::from_secs(least)).await;
        }
        pauses.note([1; 32], "Secret a/b", Ok(())).unwrap();
        assert!(hit(&pauses, Remedy::Retry) <= 66);
    }
}
