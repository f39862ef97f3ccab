//! The table of results.

use std::fmt;
use std::process::ExitCode;

/// The values of several rounds.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other < value), value);
    }

    /// The value below which this share of the samples lies.
    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2} to {:.2})", self.median(), self.quantile(0.0), self.quantile(1.0))
    }
}

/// Timings of the controller and of its baseline, taken in pairs.
#[derive(Default)]
pub struct Race {
    pub ours: Samples,
    pub baseline: Samples,
    ratios: Samples,
}

impl Race {
    pub fn push(&mut self, ours: f64, baseline: f64) {
        eprintln!("    {ours:.3} s against {baseline:.3} s");
        self.ours.push(ours);
        self.baseline.push(baseline);
        self.ratios.push(ours / baseline);
    }

    /// The median of the rounds' ratios.
    pub fn ratio(&self) -> f64 {
        self.ratios.median()
    }
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} times the baseline: {:.3} s against {:.3} s",
            self.ratios,
            self.ours.median(),
            self.baseline.median()
        )
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<String>,
    missed: usize,
}

impl Table {
    /// A figure that has a target.
    pub fn check(&mut self, what: &str, measured: impl fmt::Display, target: &str, holds: bool) {
        self.missed += usize::from(!holds);
        self.row(format!("| {what} | {measured} | {target} | {} |", if holds { "met" } else { "MISSED" }));
    }

    /// A figure that is only reported.
    pub fn report(&mut self, what: &str, measured: impl fmt::Display) {
        self.row(format!("| {what} | {measured} | | |"));
    }

    pub fn memory(&mut self, what: &str, mib: f64, limit: f64) {
        self.check(what, format_args!("{mib:.1} MiB"), &format!("{limit} MiB"), mib <= limit);
    }

    pub fn race(&mut self, what: &str, race: &Race, limit: f64) {
        self.check(what, race, &format!("{limit} times"), race.ratio() <= limit);
    }

    fn row(&mut self, row: String) {
        eprintln!("    {row}");
        self.rows.push(row);
    }

    /// Prints the table, and fails if a target was missed.
    pub fn print(&self) -> ExitCode {
        println!("\n| What | Measured | Target | |\n|---|---|---|---|\n{}", self.rows.join("\n"));
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
