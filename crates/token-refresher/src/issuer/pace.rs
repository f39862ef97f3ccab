//! Spacing out calls, to stay below GitHub's secondary rate limit: 900 points a minute, at 5 for a POST.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use common::lock;
use tokio::time::Instant;

/// This many go at once. With the 133 that follow in a minute, that leaves a margin to 180.
const BURST: u32 = 30;
const GAP: Duration = Duration::from_millis(450);

/// For each credential, when it would be done if all its calls had kept the gap.
#[derive(Default)]
pub struct Pace(Mutex<BTreeMap<[u8; 32], Instant>>);

impl Pace {
    /// Waits until `account` may make another call.
    pub async fn wait(&self, account: [u8; 32]) {
        let (now, done) = (Instant::now(), &self.0);
        let wait = {
            let mut done = lock(done);
            done.retain(|_, at| *at > now);
            let at = done.entry(account).or_insert(now);
            *at += GAP;
            (*at - now).saturating_sub(GAP * BURST)
        };
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_minute_holds_180_calls_of_one_credential_and_another_does_not_wait() {
        let (pace, mut times) = (Pace::default(), Vec::new());
        for _ in 0..500 {
            pace.wait([1; 32]).await;
            times.push(Instant::now());
        }
        pace.wait([2; 32]).await;
        assert_eq!([times[29], Instant::now()], [times[0], times[499]]);
        assert!(times.windows(170).all(|calls| calls[169] - calls[0] > Duration::from_secs(60)));
        assert!(times[499] - times[0] < Duration::from_secs(220));
    }
}
