//! What a binary is made of, from cargo's own resolution: as a CycloneDX bill of materials, and as a
//! list inside the binary for scanners. Both have what was built for it, of which the linker may have
//! dropped some.
//!
//! The list has the format of `cargo auditable`. That program takes its own from `cargo metadata`, which
//! also names crates that are never built, such as ring and quinn, and so would draw their advisories.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::ZlibEncoder};
use serde_json::{Value, json};

use crate::shell::{self, cargo};
use crate::{VERSION, binaries};

/// A crate's name, version and licence.
type Crate = (String, String, String);

/// Each crate of the release build, and those that it links.
pub struct Crates(BTreeMap<Crate, BTreeSet<Crate>>);

impl Crates {
    pub fn resolve() -> Result<Self> {
        let mut tree = cargo(&["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=depth", "--color=never"]);
        tree.args(["--format=|{p}|{l}|", "--target", &binaries::triple()]).args(binaries::PRODUCT);
        Self::parse(&shell::read(&mut tree)?)
    }

    /// Cargo shows a crate's dependencies only once, so the whole graph is needed to follow any part.
    fn parse(tree: &str) -> Result<Self> {
        let (mut graph, mut path) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::<Crate>::new());
        for line in tree.lines().filter(|line| !line.is_empty()) {
            let (depth, found) = parse_line(line).with_context(|| format!("cargo tree printed `{line}`"))?;
            path.truncate(depth);
            if let Some(parent) = path.last() {
                graph.entry(parent.clone()).or_default().insert(found.clone());
            }
            path.push(found);
        }
        Ok(Self(graph))
    }

    fn below(&self, name: &str) -> BTreeSet<&Crate> {
        let mut next: Vec<_> = self.0.keys().filter(|(candidate, ..)| candidate == name).collect();
        let mut found = BTreeSet::new();
        while let Some(parent) = next.pop() {
            next.extend(self.0.get(parent).into_iter().flatten().filter(|&child| found.insert(child)));
        }
        found
    }

    /// The bytes of a controller's binary, with its list of crates in the section that scanners read.
    pub fn embed(&self, controller: &str, binary: &Path) -> Result<Vec<u8>> {
        let folder = shell::empty_folder(&format!("listed-{controller}"))?;
        let mut list = ZlibEncoder::new(Vec::new(), Compression::best());
        list.write_all(self.list(controller)?.to_string().as_bytes())?;
        fs::write(folder.join("list"), list.finish()?)?;
        let mut objcopy = shell::command("objcopy", &["--add-section", ".dep-v0=list"]);
        shell::run(objcopy.arg(binary).arg("listed").current_dir(&folder))?;
        let program = fs::read(folder.join("listed"))?;
        fs::remove_dir_all(folder)?;
        Ok(program)
    }

    fn list(&self, controller: &str) -> Result<Value> {
        let root = self.0.keys().find(|(name, ..)| name == controller);
        let root = root.with_context(|| format!("cargo tree lists no dependency of {controller}"))?;
        let crates: Vec<_> = std::iter::once(root).chain(self.below(controller)).collect();
        let packages = crates.iter().map(|&found| {
            let (name, version, _) = found;
            let children = self.0.get(found).into_iter().flatten();
            let indices: Vec<_> =
                children.filter_map(|child| crates.iter().position(|&other| other == child)).collect();
            // deny.toml allows no other source.
            let source = if found == root || name == "quintet-common" { "local" } else { "crates.io" };
            json!({"name": name, "version": version, "source": source, "dependencies": indices, "root": found == root})
        });
        Ok(json!({"format": 1, "packages": packages.collect::<Vec<_>>()}))
    }

    /// The bill of one controller's image.
    pub fn bill(&self, controller: &str) -> Result<Value> {
        let crates = self.below(controller);
        ensure!(!crates.is_empty(), "cargo tree lists no dependency of {controller}");
        let mut components: Vec<_> = crates.into_iter().map(component).collect();
        let glibc = shell::read(&mut shell::command("getconf", &["GNU_LIBC_VERSION"]))?;
        let rustc = shell::read(&mut shell::command("rustc", &["--version"]))?;
        for (name, printed, license) in
            [("glibc", glibc, "LGPL-2.1-or-later"), ("rust-std", rustc, "MIT OR Apache-2.0")]
        {
            let version = printed.split_whitespace().nth(1).with_context(|| format!("no version of {name}"))?;
            components.push(
                json!({"type": "library", "name": name, "version": version, "licenses": [{"expression": license}]}),
            );
        }
        Ok(json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.5",
            "metadata": {"component": {"type": "application", "name": controller, "version": VERSION}},
            "components": components,
        }))
    }
}

fn parse_line(line: &str) -> Option<(usize, Crate)> {
    let (depth, rest) = line.split_once('|')?;
    let mut words = rest.split([' ', '|']);
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    // Old manifests write a choice of licences with a slash.
    let license = rest.rsplit('|').nth(1)?.split('/').map(str::trim).collect::<Vec<_>>().join(" OR ");
    Some((depth.parse().ok()?, (name.to_owned(), version.to_owned(), license)))
}

fn component((name, version, license): &Crate) -> Value {
    let purl = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
    json!({"type": "library", "name": name, "version": version, "purl": purl, "licenses": [{"expression": license}]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_shown_under_another_controller_still_brings_its_dependencies() {
        let tree = "0|a v1.0.0 (/a|b c)|MIT|\n1|shared v2.0.0|MIT|\n2|deep v3.0.0+x|MIT / Zlib|\n1|own v1.0.0|MIT|\n\n\
                    0|b v1.0.0 (/b)|MIT|\n1|shared v2.0.0|MIT| (*)\n";
        let crates = Crates::parse(tree).unwrap();
        let found: Vec<_> = crates.below("b").into_iter().map(component).collect();
        assert_eq!(found.len(), 2);
        assert_eq!(found[0]["purl"], "pkg:cargo/deep@3.0.0%2Bx");
        assert_eq!(found[0]["licenses"][0]["expression"], "MIT OR Zlib");
        let listed = json!([
            {"name": "b", "version": "1.0.0", "source": "local", "dependencies": [2], "root": true},
            {"name": "deep", "version": "3.0.0+x", "source": "crates.io", "dependencies": [], "root": false},
            {"name": "shared", "version": "2.0.0", "source": "crates.io", "dependencies": [1], "root": false},
        ]);
        assert_eq!(crates.list("b").unwrap()["packages"], listed);
        assert!(Crates::parse("something else").is_err());
    }
}
