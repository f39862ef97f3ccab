//! `cargo xtask imports`: the check that imports run one way among the modules of each crate.
//!
//! Every path counts, in a `use`, in code or in a macro's arguments. Unit tests are left out. The root
//! and each folder are judged by themselves:
//!
//! - Their modules may form no circle. A folder is one module to its siblings, whichever of its files
//!   uses or is used.
//! - What the parent (`main.rs`, `lib.rs`, `mod.rs`) re-exports belongs to the module that defines it.
//! - What the parent defines itself counts item by item, a type together with its `impl`s. So it may
//!   hold a trait that its children implement, and a function that chooses among them. But a type of
//!   the parent may not hold or call a child that uses this type.

mod paths;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;

use anyhow::{Result, ensure};

use crate::shell;
use crate::source::{self, Modules, Names};
use paths::Node;

/// Who uses whom in one folder, with a place where it does.
type Graph = BTreeMap<Node, BTreeMap<Node, String>>;

/// Fails if one of these crates has a circle. With none named, checks all of `crates/`.
pub fn check(only: &[&str]) -> Result<()> {
    let crates = shell::root().join("crates");
    let mut names: BTreeSet<String> = only.iter().map(|name| (*name).to_owned()).collect();
    if only.is_empty() {
        for entry in fs::read_dir(&crates)? {
            names.insert(entry?.file_name().to_string_lossy().into_owned());
        }
    }
    let mut found = Vec::new();
    for name in names {
        let roots = ["lib.rs", "main.rs"].map(|root| crates.join(&name).join("src").join(root));
        ensure!(roots.iter().any(|root| root.exists()), "there is no crate in crates/{name}");
        for root in roots.iter().filter(|root| root.exists()) {
            found.extend(circles(&source::read(root)?).iter().map(|circle| format!("{name}: {circle}")));
        }
    }
    ensure!(
        found.is_empty(),
        "imports run in a circle; move what both sides need into a module that uses neither:\n\n{}",
        found.join("\n")
    );
    Ok(())
}

/// The shortest circle through each module that is on one.
fn circles(modules: &Modules) -> Vec<String> {
    let mut found = BTreeMap::new();
    for (folder, graph) in graphs(modules) {
        for start in graph.keys().filter(|node| matches!(node, Node::Module(_))) {
            let Some(circle) = shortest_circle(&graph, start) else { continue };
            let names: Vec<_> = circle.iter().map(|node| [&folder[..], &[node.name()]].concat().join("::")).collect();
            let places: Vec<_> = circle.windows(2).map(|pair| graph[pair[0]][pair[1]].as_str()).collect();
            let members: BTreeSet<_> = names.iter().cloned().collect();
            found.entry(members).or_insert(format!("{}\n    {}", names.join(" -> "), places.join("\n    ")));
        }
    }
    found.into_values().collect()
}

fn graphs(modules: &Modules) -> BTreeMap<Names, Graph> {
    let mut graphs = BTreeMap::<Names, Graph>::new();
    for (user, items) in modules {
        for item in items {
            for path in paths::within(item) {
                let Some((folder, used)) = paths::resolve(modules, user, &path) else { continue };
                let from = match user.get(folder.len()) {
                    Some(child) => Node::Module(child.clone()),
                    None => Node::Item(source::name(item).unwrap_or_default()),
                };
                let place =
                    format!("{} uses {}", [&["crate".to_owned()], &user[..]].concat().join("::"), path.join("::"));
                graphs.entry(folder).or_default().entry(from).or_default().entry(used).or_insert(place);
            }
        }
    }
    graphs
}

/// The nodes from `start` back to `start`.
fn shortest_circle<'a>(graph: &'a Graph, start: &'a Node) -> Option<Vec<&'a Node>> {
    let mut seen = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for next in graph.get(*way.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    fn circles(text: &str) -> Vec<String> {
        let found = super::circles(&crate::source::parse(text));
        found.iter().map(|circle| circle.lines().next().unwrap().to_owned()).collect()
    }

    #[test]
    fn a_circle_is_printed_with_the_place_of_each_step() {
        let text = "mod a { use crate::{b::{self, B}, d}; } mod b { fn f() { super::c::g() } }
                    mod c { fn g() { println!(\"{}\", crate::a::A); } } mod d {}";
        let expected = "a -> b -> c -> a\n    crate::a uses crate::b\n    crate::b uses super::c::g\n    \
                        crate::c uses crate::a::A";
        assert_eq!(super::circles(&crate::source::parse(text)), [expected]);
    }

    #[test]
    fn a_circle_cannot_hide() {
        let b = "mod b { pub struct B(crate::a::A); }";
        for (rest, expected) in [
            ("pub use b::B as C; mod a { use crate::C; }", "a -> b -> a"),
            ("pub use b::*; mod a { use crate::B; }", "a -> b -> a"),
            ("mod a { use super::*; struct A(b::B); }", "a -> b -> a"),
            ("mod a { mod deep { fn f() { use super::super::b::B; } } }", "a -> b -> a"),
            ("mod a { struct A { #[arg(default_value = crate::b::X)] x: u8 } }", "a -> b -> a"),
            ("fn help() { b::f() } mod a { use crate::help; }", "a -> help -> b -> a"),
            ("mod f { pub use y::Y; mod x { use super::Y; } mod y { use super::x::X; } }", "f::x -> f::y -> f::x"),
            ("mod f { struct T; impl T { fn g() { x::g() } } mod x { use super::T; } }", "f::x -> f::T -> f::x"),
        ] {
            assert_eq!(circles(&format!("{b} {rest}")), [expected], "{rest}");
        }
    }

    #[test]
    fn what_runs_one_way_passes() {
        for text in [
            "const NAME: &str = \"\"; fn main() { a::run() } mod a { use crate::NAME; }",
            "mod f { pub use x::X; trait T {} fn open() -> impl T { x::X } mod x { impl super::T for X {} } }",
            "mod a { use crate::b; } mod b { #[cfg(test)] mod tests { use crate::a; } #[cfg(test)] use crate::a; }",
            "mod a { use crate::b; } mod b { impl B { #[cfg(test)] fn f() { crate::a::f() } } }",
            "struct T; impl T { fn f(run: u8, a: u8) { run + a; } } fn run() { a::f() } mod a { use crate::T; }",
            "mod http { use crate::a; } mod a { use anyhow::anyhow; use http::Uri; fn f() { anyhow!(); } }",
        ] {
            assert_eq!(circles(text), [""; 0], "{text}");
        }
    }
}
