//! The flags that narrow what rules may ask for, so that the controller's roles can be as narrow.

use clap::ArgAction;
use common::{Problem, key};

use crate::api::{KIND, Stored};
use crate::rule::{Places, Rule};

#[derive(clap::Args, Clone)]
pub struct Limits {
    /// Write copies of this name only, and watch no other Secret outside the source namespaces; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = key::name)]
    #[arg(requires = "source_namespace", conflicts_with = "target_secret")]
    pub secret_name: Vec<String>,

    /// With false, refuse rules that select by Pods, which then need no permission
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pod_selectors: bool,
}

impl Limits {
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
        Self { secret_name: Vec::new(), pod_selectors: true }
    }
}
