//! What `plan` prints. As text, namespaces that fare alike stand together, so that 3,000 fit a screen.

use std::collections::BTreeMap;

use serde::Serialize;

use super::changes::{self, Action, Change};
use super::snapshot::Snapshot;
use crate::api::KIND;

const NAMED: usize = 20;
const WIDTH: usize = 100;

#[derive(Serialize)]
pub struct Summary {
    rules: Vec<Heading>,
    changes: Vec<Change>,
    totals: BTreeMap<Action, usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Heading {
    name: String,
    selected_namespaces: usize,
    notes: Vec<String>,
}

impl Summary {
    pub async fn of(snapshot: &Snapshot) -> anyhow::Result<Self> {
        // Any rule may want a name that the given ones want or give up.
        if let Some(problem) = snapshot.rules.iter().find_map(|rule| rule.unreadable.clone()) {
            return Err(problem.into());
        }
        let previewed = snapshot.rules.iter().filter_map(|it| Some((it, &it.rollout.as_ref()?.rule)));
        let given: Vec<_> = previewed.clone().filter(|(it, _)| it.is_given).map(|(_, rule)| rule).collect();
        let mut changes = changes::of(snapshot, &given).await?;
        let is_given = |name: &str| given.iter().any(|rule| rule.name() == name);
        changes.retain(|change| is_given(&change.rule) || change.action < Action::Fail);
        let actions = [Action::Create, Action::Update, Action::Remove, Action::Fail, Action::Keep];
        let totals = actions.map(|action| (action, changes.iter().filter(|it| it.action == action).count())).into();
        changes.retain(|change| change.action != Action::Keep);
        let cluster = snapshot.context.cluster();
        let concerned = previewed.filter(|(it, rule)| it.is_given || changes.iter().any(|it| it.rule == rule.name()));
        let rules = concerned.map(|(it, rule)| Heading {
            name: rule.name().to_owned(),
            selected_namespaces: cluster.candidates(rule).iter().filter(|name| cluster.serves(rule, name)).count(),
            notes: it.notes.clone(),
        });
        Ok(Self { rules: rules.collect(), changes, totals })
    }

    pub fn text(&self, all: bool) -> String {
        let mut lines = Vec::new();
        for Heading { name, selected_namespaces, notes } in &self.rules {
            lines.push(format!("{KIND} {name} selects {}", namespaces(*selected_namespaces)));
            lines.extend(notes.iter().map(|note| wrapped(&format!("note: {note}"), 2)));
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for change in self.changes.iter().filter(|change| change.rule == *name) {
                let detail = change
                    .detail
                    .replace(&format!(" {}/{}", change.namespace, change.name), &format!(" {}", change.name));
                groups.entry((change.action, change.kind, &change.name, detail)).or_default().push(&*change.namespace);
            }
            for ((action, kind, name, detail), mut names) in groups {
                let verb = ["create", "update", "remove", "fail on"].get(action as usize).unwrap_or(&"keep");
                let colon = if detail.is_empty() { "" } else { ": " };
                lines.push(wrapped(&format!("{verb} {kind} {name} in {}{colon}{detail}", namespaces(names.len())), 2));
                let more = names.split_off(if all { names.len() } else { names.len().min(NAMED) }).len();
                let more = if more == 0 { String::new() } else { format!(" and {more} more, which --all names") };
                lines.push(wrapped(&(names.join(", ") + &more), 6));
            }
            lines.push(String::new());
        }
        let words = ["to create", "to update", "to remove", "failing", "unchanged"];
        let totals: Vec<_> = self.totals.values().zip(words).map(|(count, words)| format!("{count} {words}")).collect();
        lines.push(format!("Total: {}. Nothing was written.", totals.join(", ")));
        lines.join("\n")
    }
}

fn namespaces(count: usize) -> String {
    format!("{count} namespace{}", if count == 1 { "" } else { "s" })
}

/// Breaks `text` between words. Its later lines are indented by 4 at least.
pub fn wrapped(text: &str, indent: usize) -> String {
    let (mut lines, mut line) = (Vec::new(), " ".repeat(indent - 1));
    for word in text.split(' ') {
        if line.len() + 1 + word.len() > WIDTH && !line.trim().is_empty() {
            lines.push(std::mem::replace(&mut line, " ".repeat(indent.max(4) - 1)));
        }
        line = line + " " + word;
    }
    lines.push(line);
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_thousand_namespaces_fit_a_screen_unless_all_are_asked_for() {
        let change = |n| Change {
            namespace: format!("team-{n}"),
            kind: "Secret",
            name: "pull".into(),
            rule: "all".into(),
            action: if n % 2 == 0 { Action::Remove } else { Action::Fail },
            detail: if n % 2 == 0 { String::new() } else { format!("Secret team-{n}/pull is taken") },
        };
        let rules = vec![Heading { name: "all".into(), selected_namespaces: 1500, notes: Vec::new() }];
        let summary = Summary { rules, changes: (0..3000).map(change).collect(), totals: BTreeMap::new() };
        let (short, long) = (summary.text(false), summary.text(true));
        assert!(
            short.contains("\n  fail on Secret pull in 1500 namespaces: Secret pull is taken\n      team-1, team-3,")
        );
        assert!(short.lines().count() < 15 && short.contains("1480 more"), "{short}");
        assert!(long.matches("team-").count() == 3000 && long.lines().all(|line| line.len() <= WIDTH));
    }
}
