//! Whether the token in the Secret will do: a pure function of what was read and of the time.

use crate::schedule::Millis;

/// How far in the future a token may have been issued before its times are distrusted.
const CLOCK_TOLERANCE: Millis = 60_000;

/// What is known of a token that the controller issued.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub issued: Millis,
    pub refresh_at: Millis,
    /// Whether it was issued for the present spec, credentials and refresh annotation.
    pub current: bool,
}

/// What a pass does about the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// Keep the one that is in the Secret.
    Keep,
    /// Write the one that an earlier pass could not.
    Save,
    /// Get a new one.
    Issue(Cause),
}

/// Why a new token is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The Secret is absent, or its token or times are not those that were written.
    Missing,
    /// The spec, the credentials or the refresh annotation changed.
    Changed,
    /// Its time has come.
    Due,
}

/// Decides from the token that is `placed` in the Secret and one that is issued but `unsaved`.
pub fn plan(placed: Option<Known>, unsaved: Option<Known>, now: Millis) -> Plan {
    match (flaw(placed, now), flaw(unsaved, now)) {
        (None, _) => Plan::Keep,
        (Some(_), None) => Plan::Save,
        (Some(cause), Some(_)) => Plan::Issue(cause),
    }
}

fn flaw(token: Option<Known>, now: Millis) -> Option<Cause> {
    match token {
        None => Some(Cause::Missing),
        Some(token) if !token.current => Some(Cause::Changed),
        // Times from the future were written by a clock that ran ahead, and would outlast the token.
        Some(token) if token.refresh_at <= now || token.issued > now + CLOCK_TOLERANCE => Some(Cause::Due),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: Known = Known { issued: 1_000_000, refresh_at: 2_000_000, current: true };

    #[test]
    fn a_token_is_kept_until_it_is_due() {
        assert_eq!(plan(Some(TOKEN), None, 1_999_999), Plan::Keep);
        assert_eq!(plan(Some(TOKEN), None, 2_000_000), Plan::Issue(Cause::Due));
    }

    #[test]
    fn a_missing_or_outdated_token_is_replaced_at_once() {
        assert_eq!(plan(None, None, 1_000_000), Plan::Issue(Cause::Missing));
        assert_eq!(plan(Some(Known { current: false, ..TOKEN }), None, 1_000_000), Plan::Issue(Cause::Changed));
    }

    #[test]
    fn times_from_a_clock_that_ran_ahead_are_distrusted() {
        assert_eq!(plan(Some(TOKEN), None, 950_000), Plan::Keep);
        assert_eq!(plan(Some(TOKEN), None, 900_000), Plan::Issue(Cause::Due));
    }

    #[test]
    fn a_failed_write_is_retried_with_the_same_token_until_that_is_due_itself() {
        assert_eq!(plan(None, Some(TOKEN), 1_500_000), Plan::Save);
        assert_eq!(plan(Some(TOKEN), Some(TOKEN), 1_500_000), Plan::Keep, "the write landed after all");
        assert_eq!(plan(None, Some(TOKEN), 2_000_000), Plan::Issue(Cause::Missing));
    }
}
