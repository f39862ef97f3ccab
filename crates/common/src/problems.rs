//! What went wrong in one pass, whose later steps still do what they safely can.

use std::fmt::Display;
use std::time::Duration;

use crate::queue::Queue;
use crate::{Outcome, Problem, Remedy, turn};

/// The problems of a pass, in the order in which they were met, and when the next pass is due.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    list: Vec<Problem>,
    next: Option<Duration>,
}

impl Problems {
    /// Keeps a problem for the report. A reread that has kept repeating becomes the failure `Unsettled`.
    pub fn add(&mut self, problem: Problem) {
        self.list.push(turn::escalate(problem));
    }

    /// Keeps a step's problem, unless it means that what was read is out of date: that ends the pass.
    pub fn note<T>(&mut self, result: Result<T, Problem>) -> Result<Option<T>, Problem> {
        match result.map_err(turn::escalate) {
            Ok(value) => Ok(Some(value)),
            Err(problem) if problem.is_stale() => Err(problem),
            Err(problem) => {
                self.add(problem);
                Ok(None)
            }
        }
    }

    /// Asks for the next pass after `wait` at the latest, however far a failure has backed off.
    pub fn wake_in(&mut self, wait: impl Into<Option<Duration>>) {
        self.next = self.next.into_iter().chain(wait.into()).min();
    }

    /// All of them.
    pub fn all(&self) -> &[Problem] {
        &self.list
    }

    /// Whether something changed under the pass, which then has nothing to report.
    pub fn is_stale(&self) -> bool {
        self.list.iter().any(Problem::is_stale)
    }

    /// The one whose remedy applies: a stale one, else one that backs off, else the first.
    pub fn foremost(&self) -> Option<&Problem> {
        self.list.iter().min_by_key(|problem| match problem.remedy {
            Remedy::Reread => 0,
            Remedy::Retry | Remedy::RetryAfter(_) => 1,
            Remedy::RetryIn(_) | Remedy::AwaitEdit => 2,
        })
    }

    /// Ends the pass of `job`, and has `queue` keep the deadlines that one outcome cannot carry.
    pub fn finish<J: Clone + Ord + Display>(mut self, queue: &Queue<J>, job: &J) -> Outcome {
        let Some(problem) = self.foremost().cloned() else { return Ok(self.next) };
        for problem in std::mem::take(&mut self.list) {
            if let Remedy::RetryIn(wait) = problem.remedy {
                self.wake_in(wait);
            }
        }
        self.next.into_iter().for_each(|wait| queue.add_after(job.clone(), wait));
        Err(problem)
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.add(problem));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_that_waits_for_an_edit_hides_neither_a_retry_nor_a_deadline() {
        let (mut problems, queue) = (Problems::default(), Queue::default());
        problems.extend([Problem::await_edit("Conflict", ""), Problem::retry("Down", "")]);
        problems.wake_in(Duration::from_secs(9));
        assert_eq!(problems.finish(&queue, &1), Err(Problem::retry("Down", "")));
        assert!(!queue.is_idle());
    }
}
