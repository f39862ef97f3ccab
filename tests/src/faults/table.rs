//! The sweep's results.

use std::collections::BTreeMap;

use super::trial::Outcome;

#[derive(Default)]
struct Tally {
    scenarios: usize,
    calls: usize,
    /// `None` for a trial that failed.
    outcomes: Vec<Option<Outcome>>,
}

#[derive(Default)]
pub(super) struct Table {
    tallies: BTreeMap<&'static str, Tally>,
    /// For each failure, the arguments that repeat it.
    failures: Vec<String>,
}

impl Table {
    pub fn add_scenario(&mut self, controller: &'static str, calls: usize) {
        let tally = self.tallies.entry(controller).or_default();
        tally.scenarios += 1;
        tally.calls += calls;
    }

    pub fn add_trial(&mut self, controller: &'static str, outcome: Option<Outcome>) {
        self.tallies.entry(controller).or_default().outcomes.push(outcome);
    }

    pub fn add_failure(&mut self, arguments: String) {
        self.failures.push(arguments);
    }

    /// Prints it, and returns whether some trial passed and none failed.
    pub fn print(&self) -> bool {
        println!(
            "\n| Controller | Scenarios | Calls | Faults tried | Survived | Of those, with a leftover | Not reached |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|");
        let mut passed = 0;
        for (controller, Tally { scenarios, calls, outcomes }) in &self.tallies {
            let [clean, left_over, not_reached] = [Outcome::Survived, Outcome::LeftOver, Outcome::NotReached]
                .map(|wanted| outcomes.iter().filter(|outcome| **outcome == Some(wanted)).count());
            let (tried, survived) = (outcomes.len() - not_reached, clean + left_over);
            println!("| {controller} | {scenarios} | {calls} | {tried} | {survived} | {left_over} | {not_reached} |");
            passed += survived;
        }
        self.failures.iter().for_each(|arguments| println!("FAILED cargo xtask e2e --faults {arguments}"));
        println!("\nsweep: {passed} passed, {} failed", self.failures.len());
        self.failures.is_empty() && passed > 0
    }
}
