//! Whether a token that is at hand will do.

use super::Millis;

/// How far in the future a token may have been issued before its times are distrusted.
const CLOCK_TOLERANCE: Millis = 60_000;

/// What is known of a token that the controller issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    pub issued: Millis,
    pub refresh_at: Millis,
    /// Whether it was issued for the present spec, credentials and refresh annotation.
    pub current: bool,
}

/// What a pass does about the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice<T> {
    /// Keep the one that is in the Secret.
    Keep(T),
    /// Write the one that an earlier pass could not.
    Save(T),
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
pub fn choose<T: Copy>(placed: Option<T>, unsaved: Option<T>, known: impl Fn(T) -> Known, now: Millis) -> Choice<T> {
    let judge = |token: Option<T>| match token.map(|token| (token, known(token))) {
        None => Err(Cause::Missing),
        Some((_, known)) if !known.current => Err(Cause::Changed),
        // Times from the future were written by a clock that ran ahead, and would outlast the token.
        Some((_, known)) if known.refresh_at <= now || known.issued > now + CLOCK_TOLERANCE => Err(Cause::Due),
        Some((token, _)) => Ok(token),
    };
    judge(placed).map_or_else(|cause| judge(unsaved).map_or(Choice::Issue(cause), Choice::Save), Choice::Keep)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: Known = Known { issued: 1_000_000, refresh_at: 2_000_000, current: true };

    fn plan(placed: Option<Known>, unsaved: Option<Known>, now: Millis) -> Choice<Known> {
        choose(placed, unsaved, |known| known, now)
    }

    #[test]
    fn a_token_is_kept_until_it_is_due() {
        assert_eq!(plan(Some(TOKEN), None, 1_999_999), Choice::Keep(TOKEN));
        assert_eq!(plan(Some(TOKEN), None, 2_000_000), Choice::Issue(Cause::Due));
    }

    #[test]
    fn a_missing_or_outdated_token_is_replaced_at_once() {
        assert_eq!(plan(None, None, 1_000_000), Choice::Issue(Cause::Missing));
        assert_eq!(plan(Some(Known { current: false, ..TOKEN }), None, 1_000_000), Choice::Issue(Cause::Changed));
    }

    #[test]
    fn times_from_a_clock_that_ran_ahead_are_distrusted() {
        assert_eq!(plan(Some(TOKEN), None, 950_000), Choice::Keep(TOKEN));
        assert_eq!(plan(Some(TOKEN), None, 900_000), Choice::Issue(Cause::Due));
    }

    #[test]
    fn a_failed_write_is_retried_with_the_same_token_until_that_is_due_itself() {
        assert_eq!(plan(None, Some(TOKEN), 1_500_000), Choice::Save(TOKEN));
        assert_eq!(plan(Some(TOKEN), Some(TOKEN), 1_500_000), Choice::Keep(TOKEN), "the write landed after all");
        assert_eq!(plan(None, Some(TOKEN), 2_000_000), Choice::Issue(Cause::Missing));
    }
}
