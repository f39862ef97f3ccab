//! What `plan` prints. As text, namespaces that fare alike stand together, so that 3,000 fit a screen.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use common::Key;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::FailOn;
use super::changes::{self, Action, Change};
use super::snapshot::{PreviewedRule, Snapshot};
use super::wrap::wrapped;
use crate::api::KIND;
use crate::model::status;
use crate::model::targets::Progress;

/// How many namespaces of a group are named, unless all are asked for.
const MAX_NAMED: usize = 20;

#[derive(Serialize)]
pub struct Summary {
    rules: Vec<RuleSummary>,
    changes: Vec<Change>,
    totals: BTreeMap<Action, usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RuleSummary {
    name: String,
    #[serde(skip)]
    heading: String,
    selected_namespaces: usize,
    /// What the condition `Ready` would say.
    ready: bool,
    reason: &'static str,
    notes: Vec<String>,
}

/// What the changes in one line of the text have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group<'a> {
    action: Action,
    kind: &'static str,
    name: &'a str,
    detail: String,
}

impl Summary {
    pub async fn of(snapshot: &Snapshot) -> anyhow::Result<Self> {
        // Any rule may want a name that the concerned ones want or give up.
        if let Some(problem) = snapshot.rules.iter().find_map(|rule| rule.unreadable.clone()) {
            return Err(problem.into());
        }
        let concerned: Vec<_> = snapshot.rules.iter().filter(|rule| rule.is_concerned).collect();
        ensure!(
            !concerned.is_empty(),
            "the files hold no {KIND}, no source of one, and no namespace that one selects; \
             check the names and namespaces in them, and your context"
        );
        let rollouts: Vec<_> = concerned.iter().filter_map(|rule| rule.rollout.clone()).collect();
        changes::list_copies_if_quicker(snapshot, &rollouts).await?;
        let mut changes = changes::of(snapshot, &rollouts).await?;
        // Of the other rules, only the writes that these files set off are news.
        let concerned_names: BTreeSet<_> = concerned.iter().map(|rule| &rule.name).collect();
        changes.retain(|it| concerned_names.contains(&it.rule) || !matches!(it.action, Action::Fail | Action::Keep));
        for rule in &concerned {
            if let Some(problem) = rule.outcome.problems().next() {
                changes.push(Change::new(KIND, &Key::new("", &rule.name), rule.name.clone(), Action::Fail, problem));
            }
        }
        let mut totals = BTreeMap::new();
        for action in [Action::Create, Action::Update, Action::Remove, Action::Fail, Action::Keep] {
            totals.insert(action, changes.iter().filter(|change| change.action == action).count());
        }
        changes.retain(|change| change.action != Action::Keep);
        let acting: BTreeSet<_> = changes.iter().map(|change| &change.rule).collect();
        let shown = snapshot.rules.iter().filter(|rule| rule.is_concerned || acting.contains(&rule.name));
        let rules = shown.map(|rule| RuleSummary::of(snapshot, rule)).collect();
        Ok(Self { rules, changes, totals })
    }

    /// Fails if the plan has anything that `--fail-on` names.
    pub fn check(&self, fail_on: &[FailOn]) -> anyhow::Result<()> {
        for condition in fail_on {
            match condition {
                FailOn::Remove if self.changes.iter().any(|change| change.takes_away) => {
                    bail!("the plan removes a copy, a registry or a reference, and --fail-on has remove")
                }
                FailOn::Fail if self.changes.iter().any(|change| change.action == Action::Fail) => {
                    bail!("a rule or a target would fail, and --fail-on has fail")
                }
                FailOn::Remove | FailOn::Fail => {}
            }
        }
        Ok(())
    }

    pub fn text(&self, names_all: bool) -> String {
        let mut lines = Vec::new();
        for rule in &self.rules {
            lines.push(rule.heading.clone());
            lines.extend(rule.notes.iter().map(|note| wrapped(&format!("note: {note}"), 2)));
            for (group, namespaces) in self.groups_of(&rule.name) {
                lines.push(wrapped(&group.line(namespaces.len()), 2));
                lines.push(wrapped(&list_of(&namespaces, names_all), 6));
            }
            let not = if rule.ready { "" } else { "not " };
            lines.push(format!("  the rule would {not}be ready: {}", rule.reason));
            lines.push(String::new());
        }
        let totals: Vec<_> = self.totals.iter().map(|(action, count)| format!("{count} {}", total(*action))).collect();
        lines.push(format!("Total: {}. Nothing was written.", totals.join(", ")));
        lines.join("\n")
    }

    /// The namespaces of each kind of change that a rule makes to its targets.
    fn groups_of(&self, rule: &str) -> BTreeMap<Group<'_>, Vec<&str>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for change in self.changes.iter().filter(|change| change.rule == rule && change.kind != KIND) {
            // Messages that differ only in the namespace belong together.
            let full_name = format!(" {}/{}", change.namespace, change.name);
            let detail = change.detail.replace(&full_name, &format!(" {}", change.name));
            let group = Group { action: change.action, kind: change.kind, name: &change.name, detail };
            groups.entry(group).or_default().push(change.namespace.as_str());
        }
        groups
    }
}

impl RuleSummary {
    fn of(snapshot: &Snapshot, rule: &PreviewedRule) -> Self {
        let name = rule.name.clone();
        let progress = rule.rollout.as_ref().map(|rollout| Progress::of(&snapshot.cluster, rollout));
        let selected_namespaces = progress.as_ref().map_or(0, |progress| progress.selected);
        let heading = match &rule.rollout {
            None => format!("{KIND} {name} would change nothing"),
            Some(rollout) if rollout.rule.is_by_flags() => format!("The release with the targetSecret {name}"),
            Some(_) => format!("{KIND} {name} selects {}", count_of_namespaces(selected_namespaces)),
        };
        let verdict = status::verdict(&rule.outcome, progress.as_ref(), None, Timestamp::now());
        let reason = verdict.finding().reason.word();
        Self { name, heading, selected_namespaces, ready: verdict.is_ready(), reason, notes: rule.all_notes() }
    }
}

impl Group<'_> {
    fn line(&self, count: usize) -> String {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update => "update",
            Action::Remove => "remove",
            Action::Fail => "fail on",
            Action::Keep => "keep",
        };
        let colon = if self.detail.is_empty() { "" } else { ": " };
        format!("{verb} {} {} in {}{colon}{}", self.kind, self.name, count_of_namespaces(count), self.detail)
    }
}

fn total(action: Action) -> &'static str {
    match action {
        Action::Create => "to create",
        Action::Update => "to update",
        Action::Remove => "to remove",
        Action::Fail => "failing",
        Action::Keep => "unchanged",
    }
}

fn list_of(namespaces: &[&str], names_all: bool) -> String {
    if names_all || namespaces.len() <= MAX_NAMED {
        return namespaces.join(", ");
    }
    format!("{} and {} more, which --all names", namespaces[..MAX_NAMED].join(", "), namespaces.len() - MAX_NAMED)
}

fn count_of_namespaces(count: usize) -> String {
    format!("{count} namespace{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::wrap::WIDTH;

    /// A rule that loses its copy in 1,500 namespaces, and fails in as many.
    fn large_summary() -> Summary {
        let change = |n| {
            let key = Key::new(format!("team-{n}"), "pull");
            if n % 2 == 0 {
                Change::new("Secret", &key, "all".into(), Action::Remove, "")
            } else {
                Change::new("Secret", &key, "all".into(), Action::Fail, format!("Secret {key} is taken"))
            }
        };
        let rule = RuleSummary {
            name: "all".into(),
            heading: "the heading".into(),
            selected_namespaces: 1500,
            ready: false,
            reason: "Conflict",
            notes: Vec::new(),
        };
        Summary { rules: vec![rule], changes: (0..3000).map(change).collect(), totals: BTreeMap::new() }
    }

    #[test]
    fn three_thousand_namespaces_fit_a_screen() {
        let text = large_summary().text(false);
        assert!(
            text.contains("\n  fail on Secret pull in 1500 namespaces: Secret pull is taken\n      team-1, team-3,")
        );
        assert!(text.lines().count() < 15 && text.contains("1480 more"), "{text}");
    }

    #[test]
    fn all_namespaces_are_named_on_request() {
        let text = large_summary().text(true);
        assert_eq!(text.matches("team-").count(), 3000);
        assert!(text.lines().all(|line| line.len() <= WIDTH));
    }
}
