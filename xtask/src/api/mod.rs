//! `cargo xtask api`: the check that programs written against the released libraries still compile.
//!
//! It compares the declarations of all public items, and type-checks the release's own programs against
//! today's libraries. Only the second half sees what no declaration states, such as whether a type is
//! `Send`, and only as far as those programs rely on it.

mod facts;
mod names;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell::{self, step};
use crate::source::{self, Modules};
use crate::{CONTROLLERS, released};
use facts::REQUIRES;
use names::Library;

const LIBRARIES: [&str; 2] = ["common", "tls-storage"];

pub fn check() -> Result<()> {
    let release = released::export("api")?;
    step("Public items", || {
        let mut found = Vec::new();
        for library in LIBRARIES {
            let read = |root: &Path| source::read(&root.join("crates").join(library).join("src/lib.rs"));
            found.extend(breaks(&read(&release)?, &read(&shell::root())?).iter().map(|it| format!("{library}: {it}")));
        }
        ensure!(
            found.is_empty(),
            "this breaks the released API; keep the old item, deprecated:\n  {}",
            found.join("\n  ")
        );
        Ok(())
    })?;
    step("The release's programs against today's libraries", || type_check(&release))
}

/// Each fact of the release that is gone, and each demand that was added to one.
fn breaks(released: &Modules, today: &Modules) -> Vec<String> {
    let known = names::public_items(released).into_keys().collect();
    let [released, today]: [BTreeSet<_>; 2] = [released, today].map(|it| facts::of(&Library::new(it, &known)));
    let gone = released.difference(&today).filter(|fact| !fact.contains(REQUIRES));
    let narrows = |fact: &&String| fact.split_once(REQUIRES).is_some_and(|(thing, _)| released.contains(thing));
    let added = today.difference(&released).filter(narrows);
    gone.map(|fact| format!("gone: {fact}")).chain(added.map(|fact| format!("added: {fact}"))).collect()
}

fn type_check(release: &Path) -> Result<()> {
    let todays = |library: &str| format!("path = {:?}", shell::root().join("crates").join(library));
    fs::remove_dir_all(release.join("crates/common"))?;
    fs::copy(shell::root().join("Cargo.lock"), release.join("Cargo.lock"))?;
    let manifest = release.join("Cargo.toml");
    edit(&manifest, r#"path = "crates/common", version = "0.1.0""#, &todays("common"))?;
    // Renamed, the old library is a user of today's common, and its program and example of today's library.
    let manifest = release.join("crates/tls-storage/Cargo.toml");
    edit(&manifest, r#"name = "tls-storage""#, r#"name = "released-tls-storage""#)?;
    edit(&manifest, "[dependencies]", &format!("[dependencies]\ntls-storage = {{ {} }}", todays("tls-storage")))?;

    let mut check = released::cargo_in(release, &["check", "--workspace", "--example", "https"])?;
    for program in CONTROLLERS.map(|name| name.replace("tls-storage", "released-tls-storage")) {
        check.args(["--bin", &program]);
    }
    // Deprecations are expected.
    edit(&release.join("Cargo.toml"), "[workspace.lints.rust]", "[workspace.lints.rust]\ndeprecated = \"allow\"")?;
    shell::run(&mut check)
}

fn edit(file: &Path, from: &str, to: &str) -> Result<()> {
    let text = fs::read_to_string(file)?;
    ensure!(text.contains(from), "{} does not hold `{from}`", file.display());
    Ok(fs::write(file, text.replacen(from, to, 1))?)
}

#[cfg(test)]
mod tests {
    const RELEASED: &str = "
        pub use inner::Key;
        mod inner {
            use std::time::Instant;
            #[derive(Clone, Debug)] pub struct Key { pub name: String, }
            impl Key { pub fn at<T: Copy>(&self, time: Instant, more: T) -> Self {} fn private() {} }
            pub struct Hidden;
        }
        pub mod plan { pub enum Step { Keep, Write(crate::Key), } #[non_exhaustive] pub enum Open { One, } }
        pub trait Store { fn read(&self); }";

    fn breaks(from: &str, to: &str) -> Vec<String> {
        assert!(RELEASED.contains(from), "{from}");
        super::breaks(&crate::source::parse(RELEASED), &crate::source::parse(&RELEASED.replace(from, to)))
    }

    #[test]
    fn what_could_stop_a_program_from_compiling_is_a_break() {
        for (from, to, expected) in [
            ("pub use inner::Key", "use inner::Key", "gone: Key"),
            ("pub mod plan", "mod plan", "gone: plan::Step"),
            ("pub fn at", "pub(crate) fn at", "gone: Key::at"),
            ("pub fn at", "pub async fn at", "gone: Key::at is fn(& self, std::Instant, T) -> Key"),
            ("std::time::Instant", "tokio::time::Instant", "gone: Key::at is fn(& self, std::Instant, T) -> Key"),
            ("T: Copy", "T: Copy + Send", "added: Key::at requires T: Send"),
            ("Clone, Debug", "Debug", "gone: Key implements Clone"),
            ("name: String,", "name: u8,", "gone: Key.name is String"),
            ("name: String,", "name: String, pub more: u8", "added: all of Key requires more"),
            ("name: String,", "name: String, more: u8", "gone: all of Key"),
            ("Keep,", "Keep, Delete,", "added: all of plan::Step requires Delete"),
            ("(crate::Key)", "(crate::Key, u8)", "added: all of plan::Step::Write requires 1"),
            ("fn read(&self);", "fn read(&self); fn write(&self);", "added: Store requires write"),
        ] {
            let found = breaks(from, to);
            assert!(found.iter().any(|it| it == expected), "{to}: {found:#?}");
        }
    }

    #[test]
    fn adding_moving_and_respelling_are_none() {
        for (from, to) in [
            ("pub struct Hidden;", "impl Key { pub fn more() {} }"),
            ("One,", "One, Two,"),
            ("fn read(&self);", "fn read(&self); fn write(&self) {}"),
            ("T: Copy", "T"),
            ("time: Instant, more: T) -> Self", "mut when: std::time::Instant, more: T,) -> crate::Key"),
            ("inner", "moved"),
            ("pub use inner::Key;", "pub use inner::*;"),
        ] {
            assert_eq!(breaks(from, to), [""; 0], "{to}");
        }
        let renamed = RELEASED.replace("Key", "Id") + "#[deprecated] pub type Key = Id;";
        assert_eq!(super::breaks(&crate::source::parse(RELEASED), &crate::source::parse(&renamed)), [""; 0]);
    }
}
