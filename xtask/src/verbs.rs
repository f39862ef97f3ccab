//! The check that each chart grants only what its controller was seen to use.
//!
//! Every end-to-end test appends lines to `target/verbs.log`: `granted` or `used`, then the chart,
//! the verb and the resource. The first come from the installed roles, the second from the audit log.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::{CONTROLLERS, shell};

/// Forgets earlier runs.
pub fn reset() -> Result<()> {
    Ok(fs::write(shell::target().join("verbs.log"), "")?)
}

/// Fails if a chart granted something that no test used.
pub fn check() -> Result<()> {
    let log = fs::read_to_string(shell::target().join("verbs.log")).context("the tests recorded no permissions")?;
    for controller in CONTROLLERS {
        ensure!(log.contains(&format!("granted {controller} ")), "no test installed the chart of {controller}");
    }
    let unused = unused(&log);
    ensure!(unused.is_empty(), "granted but never used; remove the verb or test it:\n  {}", unused.join("\n  "));
    Ok(())
}

fn unused(log: &str) -> Vec<&str> {
    let lines = |prefix| log.lines().filter_map(|line| line.strip_prefix(prefix)).collect::<BTreeSet<_>>();
    lines("granted ").difference(&lines("used ")).copied().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_use_counts_only_for_its_own_chart() {
        let log = "granted a get secrets\ngranted a delete secrets\nused a get secrets\nused b delete secrets\n";
        assert_eq!(super::unused(log), ["a delete secrets"]);
    }
}
