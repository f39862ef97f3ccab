//! What one ManagedToken's passes hand on to each other. All of it may be lost at any time, which
//! costs at most one more call to the issuer. At rest it holds no token and no credential.

use common::{Problem, Remedy};
use tokio::time::Instant;

use crate::issuer::Learned;
use crate::order::Inputs;
use crate::output::Token;
use crate::schedule::{self, Life, Millis};

/// The memory of one ManagedToken.
#[derive(Default)]
pub struct Memory {
    inputs: Inputs,
    failures: u32,
    /// The issuer's last refusal, and when it may be called again.
    setback: Option<Box<(Problem, Instant)>>,
    /// A token that is issued but not yet in the Secret.
    pub unsaved: Option<Box<Token>>,
    /// The life of the token that was last seen in the Secret. To replace any other is a repair.
    pub placed: Option<Life>,
    /// What spares the issuer a call next time.
    pub learned: Learned,
}

impl Memory {
    /// Starts afresh if the inputs have changed, which is what makes an edit retry at once.
    pub fn expect(&mut self, inputs: Inputs) {
        if self.inputs != inputs {
            *self = Self { inputs, ..Self::default() };
        }
    }

    /// Notes that a pass went well from start to end.
    pub fn succeeded(&mut self) {
        (self.failures, self.setback) = (0, None);
    }

    /// Gives a problem that calls for backing off its exact wait, while the token in place `expires` then.
    pub fn back_off(&mut self, problem: Problem, expires: Option<Millis>) -> Problem {
        let failures = self.failures.saturating_add(1);
        let Some(wait) = schedule::retry_wait(problem.remedy, failures, expires, schedule::now()) else {
            return problem;
        };
        self.failures = failures;
        problem.with_remedy(Remedy::RetryIn(wait))
    }

    /// Like [`Self::back_off`] for the issuer's failure, whose wait holds whatever else wakes a pass.
    pub fn issuer_failed(&mut self, problem: Problem, expires: Option<Millis>) -> Problem {
        let problem = self.back_off(problem, expires);
        if let Remedy::RetryIn(wait) = problem.remedy {
            self.setback = Some(Box::new((problem.clone(), Instant::now() + wait)));
        }
        problem
    }

    /// Repeats the issuer's last failure until its wait is over.
    pub fn check_turn(&self) -> Result<(), Problem> {
        match self.setback.as_deref() {
            Some((problem, until)) if *until > Instant::now() => {
                Err(problem.clone().with_remedy(Remedy::RetryIn(*until - Instant::now())))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failing_issuer_is_left_alone_until_the_wait_is_over_or_an_input_changes() {
        let mut memory = Memory::default();
        for least in [1, 2, 4, 8] {
            assert_eq!(memory.check_turn(), Ok(()));
            let problem = memory.issuer_failed(Problem::retry("Unreachable", "down"), None);
            let Remedy::RetryIn(wait) = problem.remedy else { panic!("{problem:?}") };
            assert!(wait >= Duration::from_secs(least));
            memory.expect(Inputs::default());
            assert_eq!(memory.check_turn(), Err(problem));
            tokio::time::advance(wait).await;
        }
        memory.issuer_failed(Problem::retry("Unreachable", "down"), None);
        memory.expect([1; 32]);
        assert_eq!((memory.check_turn(), memory.failures), (Ok(()), 0));
    }
}
