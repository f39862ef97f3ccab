//! Backing off when another tool keeps undoing our writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::{Key, Problem, Remedy, lock, retry};

/// This many repairs in a row are made at once.
const FREE_REPAIRS: u32 = 5;
/// An object left in peace for this long starts afresh.
const PEACE: Duration = Duration::from_secs(600);

/// The recent repairs of each output. Clones share it.
#[derive(Clone, Default)]
pub struct Fights(Arc<Mutex<HashMap<Key, Fight>>>);

struct Fight {
    repairs: u32,
    next: Instant,
}

impl Fights {
    /// Fails with `Contested` if the object `key`, of this `kind`, was repaired too often to be
    /// repaired again yet.
    pub fn check(&self, kind: &str, key: &Key) -> Result<(), Problem> {
        let wait = lock(&self.0).get(key).map(|fight| fight.next.saturating_duration_since(Instant::now()));
        let Some(wait) = wait.filter(|wait| !wait.is_zero()) else { return Ok(()) };
        let message = format!(
            "something keeps changing or deleting {kind} {key}, so repairs are backing off; \
             find it in the object's managedFields or the audit log, and stop it"
        );
        Err(Problem::new("Contested", message, Remedy::RetryIn(wait)))
    }

    /// Records a repair.
    pub fn repaired(&self, key: &Key) {
        let now = Instant::now();
        let mut fights = lock(&self.0);
        if fights.len() == fights.capacity() || fights.get(key).is_some_and(|fight| fight.next + PEACE <= now) {
            fights.retain(|_, fight| now < fight.next + PEACE);
        }
        let fight = fights.entry(key.clone()).or_insert(Fight { repairs: 0, next: now });
        fight.repairs = fight.repairs.saturating_add(1);
        fight.next = now + fight.repairs.checked_sub(FREE_REPAIRS).map_or(Duration::ZERO, |n| retry::backoff(n + 1));
    }

    /// Forgets an object that is no longer an output.
    pub fn forget(&self, key: &Key) {
        lock(&self.0).remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repeated_repairs_back_off_until_there_is_peace() {
        let (fights, key) = (Fights::default(), Key::new("a", "b"));
        for _ in 0..FREE_REPAIRS {
            assert_eq!(fights.check("Secret", &key), Ok(()));
            fights.repaired(&key);
        }
        assert_eq!(fights.check("Secret", &key).unwrap_err().reason, "Contested");
        tokio::time::advance(PEACE * 2).await;
        fights.repaired(&key);
        assert_eq!(fights.check("Secret", &key), Ok(()));
    }
}
