//! Running many trials at once, and the table of results.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use super::fault::{Blow, Fault};
use super::trial::{Record, Trial};
use super::{Scenario, scenarios};
use crate::cluster::Cluster;
use crate::lock;
use crate::world::block_on;

/// Runs each scenario under each fault, and compares it with an undisturbed run
#[derive(clap::Parser)]
#[command(name = "cargo xtask e2e --faults")]
pub struct Options {
    /// Only the scenarios whose `controller/name` holds this text
    filter: Option<String>,
    /// Only the faults whose description holds this text
    #[arg(long, value_name = "TEXT")]
    fault: Option<String>,
    /// Try this many faults per scenario, and none that has to sit out a deadline
    #[arg(long, value_name = "COUNT")]
    sample: Option<usize>,
    /// Chooses the sample
    #[arg(long, default_value_t = crate::seed::get())]
    seed: u64,
    /// Runs at once
    #[arg(long, value_name = "COUNT", default_value_t = 6)]
    jobs: usize,
}

#[derive(Default)]
struct Tally {
    scenarios: usize,
    calls: usize,
    tried: usize,
    survived: usize,
    not_reached: usize,
}

struct Sweep {
    options: Options,
    tallies: Mutex<BTreeMap<&'static str, Tally>>,
    failures: Mutex<Vec<String>>,
}

type Job = (Scenario, Fault, Arc<Record>);

/// Runs the sweep and prints its table. Returns whether every fault was survived.
pub fn run(options: Options) -> bool {
    let mut chosen = scenarios::all();
    chosen.retain(|scenario| title(scenario).contains(options.filter.as_deref().unwrap_or_default()));
    assert!(!chosen.is_empty(), "no scenario matches the filter");
    let (wide, local): (Vec<_>, Vec<_>) = chosen.into_iter().partition(|scenario| scenario.cluster_wide);
    let sweep = &Sweep { options, tallies: Mutex::default(), failures: Mutex::default() };
    std::thread::scope(|threads| {
        // A sample is small enough to take turns on one control plane.
        for scenarios in wide.chunks(if sweep.options.sample.is_some() { usize::MAX } else { 1 }) {
            threads.spawn(|| sweep.run_on_one_cluster(scenarios, 1));
        }
        if !local.is_empty() {
            sweep.run_on_one_cluster(&local, sweep.options.jobs);
        }
    });
    sweep.report()
}

fn title(scenario: &Scenario) -> String {
    format!("{}/{}", scenario.controller, scenario.name)
}

/// Hands `items` to `threads` threads, in order.
fn in_parallel<T: Send>(threads: usize, items: Vec<T>, work: impl Fn(T) + Sync) {
    let items = Mutex::new(VecDeque::from(items));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(|| lock(&items).pop_front()).for_each(&work));
        }
    });
}

impl Sweep {
    fn run_on_one_cluster(&self, scenarios: &[Scenario], threads: usize) {
        let cluster = block_on(Cluster::start());
        let jobs = Mutex::new(Vec::new());
        in_parallel(threads, scenarios.to_vec(), |scenario| {
            let planned = self.plan(&cluster, scenario);
            lock(&jobs).extend(planned);
        });
        let (slow, quick): (Vec<Job>, Vec<Job>) =
            jobs.into_inner().unwrap().into_iter().partition(|job| job.1.is_slow());
        in_parallel(threads, quick, |job| self.try_fault(&cluster, job));
        // These mostly wait.
        in_parallel(if threads > 1 { threads * 3 } else { 1 }, slow, |job| self.try_fault(&cluster, job));
    }

    /// Records a clean run, and returns the faults to try on it.
    fn plan(&self, cluster: &Arc<Cluster>, scenario: Scenario) -> Vec<Job> {
        let what = format!("{}: clean run", title(&scenario));
        let Some(record) = self.attempt(&what, Trial::record(cluster.clone(), &scenario)) else { return Vec::new() };
        let mut faults = Fault::all(&record.points, scenario.one_replica);
        faults.retain(|fault| !(scenario.memory_only && matches!(fault, Fault::At(_, Blow::KillBefore))));
        faults.retain(|fault| fault.to_string().contains(self.options.fault.as_deref().unwrap_or_default()));
        if let Some(count) = self.options.sample {
            faults.retain(|fault| !fault.is_slow());
            faults.sort_by_key(Fault::to_string);
            let seed =
                title(&scenario).bytes().fold(self.options.seed, |seed, byte| seed.rotate_left(5) ^ u64::from(byte));
            fastrand::Rng::with_seed(seed).shuffle(&mut faults);
            faults.truncate(count);
        }
        println!("{what} made {} calls; {} faults to try", record.points.len(), faults.len());
        self.count(&scenario, |tally| {
            tally.scenarios += 1;
            tally.calls += record.points.len();
        });
        let record = Arc::new(record);
        faults.into_iter().map(|fault| (scenario, fault, record.clone())).collect()
    }

    fn try_fault(&self, cluster: &Arc<Cluster>, (scenario, fault, clean): Job) {
        let what = format!("{}: {fault}", title(&scenario));
        let struck = self.attempt(&what, Trial::disturb(cluster.clone(), &scenario, fault, &clean));
        self.count(&scenario, |tally| {
            tally.tried += usize::from(struck != Some(false));
            tally.survived += usize::from(struck == Some(true));
            tally.not_reached += usize::from(struck == Some(false));
        });
        if let Some(struck) = struck {
            println!("{what} ... {}", if struck { "survived" } else { "not reached" });
        }
    }

    fn attempt<T>(&self, what: &str, trial: impl Future<Output = T>) -> Option<T> {
        crate::seed::name(what);
        let result = catch_unwind(AssertUnwindSafe(|| block_on(trial))).ok();
        if result.is_none() {
            println!("{what} ... FAILED");
            lock(&self.failures).push(what.to_owned());
        }
        result
    }

    fn count(&self, scenario: &Scenario, change: impl FnOnce(&mut Tally)) {
        change(lock(&self.tallies).entry(scenario.controller).or_default());
    }

    fn report(&self) -> bool {
        println!(
            "\n| Controller | Scenarios | Calls | Faults tried | Survived | Not reached |\n|---|--:|--:|--:|--:|--:|"
        );
        let tallies = lock(&self.tallies);
        for (controller, Tally { scenarios, calls, tried, survived, not_reached }) in tallies.iter() {
            println!("| {controller} | {scenarios} | {calls} | {tried} | {survived} | {not_reached} |");
        }
        let failures = lock(&self.failures);
        failures.iter().for_each(|what| println!("FAILED {what}"));
        let survived: usize = tallies.values().map(|tally| tally.survived).sum();
        println!("\nsweep: {survived} passed, {} failed", failures.len());
        failures.is_empty() && survived > 0
    }
}
