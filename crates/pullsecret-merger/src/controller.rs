//! What the watches and the passes share.
//!
//! A pass over a rule reads its sources and publishes a [`Rollout`]. Each copy and ServiceAccount
//! then has a pass of its own, which works from rollouts and caches alone, so that its cost does
//! not grow with the cluster. Everything runs on one thread; no borrow is held across an await.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use common::cache::{Cache, Dependents};
use common::event::Transitions;
use common::http::Http;
use common::queue::Queue;
use common::secret::Outputs;
use common::{Key, Problem, Process};

use crate::account::Account;
use crate::api::Stored;
use crate::args::Args;
use crate::ledger::Ledger;
use crate::narrowed::Narrowed;
use crate::plan::Content;
use crate::reconcile::Run;
use crate::rule::{AccountNames, Places, Rule};
use crate::selector::{Matcher, Traits};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Read a rule's sources and merge them.
    Rule(String),
    Copy(Key),
    Account(Key),
    /// Say how a rule is doing.
    Report(String),
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(name) => write!(f, "rule {name}"),
            Self::Copy(key) => write!(f, "Secret {key}"),
            Self::Account(key) => write!(f, "ServiceAccount {key}"),
            Self::Report(name) => write!(f, "status of rule {name}"),
        }
    }
}

pub struct Controller {
    pub process: Process,
    pub args: Args,
    pub http: Http,
    pub queue: Queue<Job>,
    /// The rule that the flags state. Without one, rules are resources.
    pub flag_rule: Option<Rc<Rule>>,

    // Kept by the watches, on a standby too.
    pub resources: Cache<Resource>,
    pub namespaces: Cache<Namespace>,
    /// For each Pod that matches a rule's selectors, the indexes of those in the filter.
    pub pods: Narrowed<Vec<Matcher>, Vec<usize>>,
    pub accounts: Narrowed<AccountNames, Account>,
    /// The names of all rules' Secrets.
    pub target_names: RefCell<BTreeSet<String>>,
    pub ledger: Ledger,

    // Kept by the passes.
    pub leading: Cell<bool>,
    pub runs: RefCell<BTreeMap<String, Rc<Run>>>,
    /// Which rules read which source and state Secrets.
    pub readers: Dependents,
    pub outputs: Outputs,
    pub transitions: Transitions,
}

pub struct Resource {
    pub stored: Stored,
    pub rule: Result<Rule, Problem>,
}

impl From<Stored> for Resource {
    fn from(mut stored: Stored) -> Self {
        let rule = Rule::from_resource(&stored);
        (stored.spec, stored.metadata.annotations) = Default::default();
        Self { stored, rule }
    }
}

#[derive(PartialEq)]
pub struct Namespace {
    pub traits: Traits,
    pub terminating: bool,
}

/// One version of a rule with one version of its content, and how far it has come.
pub struct Rollout {
    pub rule: Rc<Rule>,
    /// `None` while there is nothing fit to write; copies then stay as they are.
    pub content: Option<Rc<Content>>,
    /// Whether every source has resolved once.
    pub complete: bool,
    pub failing: RefCell<BTreeMap<Job, Problem>>,
    /// Whether every target has had a pass.
    pub finished: Cell<bool>,
    /// Whether a target was written since the last report.
    pub wrote: Cell<bool>,
}

impl Rollout {
    pub fn new(rule: Rc<Rule>, content: Option<Rc<Content>>, complete: bool) -> Self {
        Self { rule, content, complete, failing: RefCell::default(), finished: false.into(), wrote: false.into() }
    }
}

/// Whether a rule selects a namespace.
#[derive(Clone, Copy, PartialEq)]
pub enum Selected {
    Yes,
    No,
    /// A list that would tell is not complete. Nothing is added or removed on that basis.
    Unknown,
}

impl Controller {
    pub fn new(process: Process, args: Args, flag_rule: Option<Rule>) -> anyhow::Result<Self> {
        Ok(Self {
            http: Http::new(&process, &args.outbound)?,
            process,
            args,
            queue: Queue::default(),
            flag_rule: flag_rule.map(Rc::new),
            resources: Cache::default(),
            namespaces: Cache::default(),
            pods: Narrowed::default(),
            accounts: Narrowed::default(),
            target_names: RefCell::default(),
            ledger: Ledger::default(),
            leading: Cell::new(false),
            runs: RefCell::default(),
            readers: Dependents::default(),
            outputs: Outputs::default(),
            transitions: Transitions::default(),
        })
    }

    /// Asks for a pass. A standby asks for none, since a new leader starts from every rule.
    pub fn wake(&self, job: Job, urgent: bool) {
        match (self.leading.get(), urgent) {
            (true, true) => self.queue.add(job),
            (true, false) => self.queue.add_bulk(job),
            (false, _) => {}
        }
    }

    pub fn wake_rules(&self) {
        let flagged = self.flag_rule.iter().map(|rule| rule.name().to_owned());
        for name in self.resources.keys().into_iter().map(|key| key.name).chain(flagged) {
            self.wake(Job::Rule(name), true);
        }
    }

    /// Asks for a report soon. The wait batches changes, and grows with what a report has to survey.
    pub fn wake_report(&self, rule: &str) {
        if self.leading.get() {
            let wait = Duration::from_millis(250) + Duration::from_micros(500) * self.ledger.len();
            self.queue.add_after(Job::Report(rule.to_owned()), wait);
        }
    }

    pub fn run_of(&self, rule: &str) -> Option<Rc<Run>> {
        self.runs.borrow().get(rule).cloned()
    }

    pub fn rollouts(&self) -> Vec<Rc<Rollout>> {
        self.runs.borrow().values().filter_map(|run| run.rollout()).collect()
    }

    /// Every namespace that `rule` might select.
    pub fn candidates(&self, rule: &Rule) -> Vec<String> {
        match &rule.places {
            Places::Fixed(namespace) => vec![namespace.clone()],
            Places::Selected { .. } => self.namespaces.keys().into_iter().map(|key| key.name).collect(),
            Places::Retired => Vec::new(),
        }
    }

    pub fn selects(&self, rule: &Rule, namespace: &str) -> Selected {
        let known = |selected| if selected { Selected::Yes } else { Selected::No };
        let (names, namespaces, pods) = match &rule.places {
            Places::Fixed(fixed) => return known(fixed == namespace),
            Places::Retired => return Selected::No,
            Places::Selected { names, namespaces, pods } => (names, namespaces, pods),
        };
        let Some(found) = self.namespaces.get(&Key::new("", namespace)) else { return Selected::Unknown };
        let matches = names.contains(namespace) || namespaces.matches(&found.traits);
        if matches || pods.is_empty() {
            return known(matches);
        }
        let Some((filter, cache)) = self.pods.synced() else { return Selected::Unknown };
        let Some(index) = filter.iter().position(|matcher| matcher == pods) else { return Selected::Unknown };
        known(cache.in_namespace(namespace).iter().any(|(_, matched)| matched.contains(&index)))
    }

    /// Whether `rule` has something to create or repair in `namespace`.
    pub fn serves(&self, rule: &Rule, namespace: &str) -> bool {
        let terminating = self.namespaces.get(&Key::new("", namespace)).is_some_and(|found| found.terminating);
        !terminating && self.selects(rule, namespace) == Selected::Yes
    }

    /// Whether the copy `key`, which `rule` holds, has to go.
    pub fn disowns(&self, rule: &Rule, key: &Key) -> bool {
        let unwanted = rule.secret.name != key.name || self.selects(rule, &key.namespace) == Selected::No;
        unwanted && !rule.sources.contains(key)
    }

    /// Asks for a pass over every target that a rollout has, had or may get.
    pub fn fan_out(&self, rollout: &Rollout) {
        let rule = &rollout.rule;
        for namespace in self.candidates(rule).into_iter().filter(|namespace| self.serves(rule, namespace)) {
            self.wake(Job::Copy(Key::new(namespace, &rule.secret.name)), false);
        }
        self.ledger.each_held_by(rule, |key, _| self.wake(Job::Copy(key.clone()), false));
        for job in rollout.failing.borrow().keys() {
            self.wake(job.clone(), false);
        }
        for key in self.accounts_behind(rule) {
            self.wake(Job::Account(key), false);
        }
        self.wake_report(rule.name());
    }

    /// Files how a target's pass went for one rule.
    pub fn file(&self, rollout: &Rollout, job: &Job, problem: Option<&Problem>) {
        match problem {
            Some(problem) if problem.is_stale() => return,
            Some(problem) => drop(rollout.failing.borrow_mut().insert(job.clone(), problem.clone())),
            None => drop(rollout.failing.borrow_mut().remove(job)),
        }
        self.wake_report(rollout.rule.name());
    }
}
