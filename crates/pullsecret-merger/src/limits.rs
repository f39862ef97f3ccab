//! The flags that narrow which rules a controller follows, and what those may ask for.

use clap::ArgAction;
use common::{Problem, key};
use kube::ResourceExt;
use kube::core::{Expression, SelectorExt};

use crate::api::{KIND, Stored};
use crate::rule::{Places, Rule};
use crate::selector::{check_key, check_label_value};

#[derive(clap::Args, Clone)]
pub struct Limits {
    /// Write copies of this name only, and watch no other Secret outside the source namespaces; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = key::name)]
    #[arg(requires = "source_namespace", conflicts_with = "target_secret")]
    pub secret_name: Vec<String>,

    /// With false, refuse rules that select by Pods, which then need no permission
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pod_selectors: bool,

    /// Follow only rules whose labels fit each of these: KEY=VALUE, KEY!=VALUE, KEY or !KEY; repeatable
    #[arg(long, value_name = "TERM", value_delimiter = ',', value_parser = term, conflicts_with = "target_secret")]
    rule_selector: Vec<Expression>,
}

fn term(text: &str) -> Result<Expression, String> {
    let key = |key: &str| check_key(key.trim()).map(|()| key.trim().to_owned());
    let value = |value: &str| check_label_value(value.trim()).map(|()| value.trim().to_owned());
    let term = match (text.split_once("!="), text.split_once('='), text.trim().strip_prefix('!')) {
        (Some((name, it)), ..) => key(name).and_then(|name| Ok(Expression::NotEqual(name, value(it)?))),
        (_, Some((name, it)), _) => key(name).and_then(|name| Ok(Expression::Equal(name, value(it)?))),
        (.., Some(name)) => key(name).map(Expression::DoesNotExist),
        _ => key(text).map(Expression::Exists),
    };
    term.map_err(|cause| format!("{cause}. Write KEY=VALUE, KEY!=VALUE, KEY or !KEY"))
}

impl Limits {
    /// Whether a resource is this controller's. The watch does not select, since a rule that left its
    /// selection would look deleted.
    pub fn follows(&self, stored: &Stored) -> bool {
        self.rule_selector.iter().all(|term| term.matches(stored.labels()))
    }

    /// The rule that a resource states, if it keeps within the limits. One that is being deleted always does.
    pub fn rule(&self, stored: &Stored) -> Result<Rule, Problem> {
        let rule = Rule::from_resource(stored)?;
        let Places::Selected { pods, .. } = &rule.places else { return Ok(rule) };
        let cause = if !self.secret_name.is_empty() && !self.secret_name.contains(&rule.secret.name) {
            let (name, allowed) = (&rule.secret.name, self.secret_name.join(", "));
            format!(
                "the controller may not write Secrets named {name}; add that to secretNames, or use one of: {allowed}"
            )
        } else if !self.pod_selectors && !pods.is_empty() {
            "the controller may not watch Pods; remove namespacesWithPods, or set podSelectors to true".to_owned()
        } else {
            return Ok(rule);
        };
        Err(Problem::await_edit("NotAllowed", format!("{KIND} {}: {cause}", rule.name())))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { secret_name: Vec::new(), pod_selectors: true, rule_selector: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_is_one_of_four_forms() {
        for (text, expected) in
            [(" shard = a", "shard=a"), ("a.b/c!=d", "a.b/c!=d"), ("shard", "shard"), ("!shard", "!shard")]
        {
            assert_eq!(term(text).map(|term| term.to_string()).as_deref(), Ok(expected));
        }
        for bad in ["", "shard: a", "shard in (a)", "!shard=a", "shard==a", "=a"] {
            assert!(term(bad).unwrap_err().ends_with("KEY or !KEY"), "{bad}");
        }
    }
}
