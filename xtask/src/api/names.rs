//! Which items a library exports under which paths, and one spelling for each type.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, Type, Visibility};

use crate::source::{self, Modules, Names};

/// Ends the search for a name that stands for itself, as in `use anyhow::anyhow`.
const MOST_ALIASES: usize = 8;

pub fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

/// Where the module or item that `path` names in the module `at` is defined, if that is in this crate.
/// An alias of one of the crate's own types is that type.
fn definition(modules: &Modules, at: &[String], path: &[String], aliases: usize) -> Option<Names> {
    let Some((name, rest)) = path.split_first() else { return Some(at.to_vec()) };
    let (items, own) = (modules.get(at).filter(|_| aliases <= MOST_ALIASES)?, [at, &path[..1]].concat());
    let follow = |path: &[String]| definition(modules, at, &[path, rest].concat(), aliases + 1);
    match name.as_str() {
        "crate" => return definition(modules, &[], rest, aliases),
        "self" => return definition(modules, at, rest, aliases),
        "super" => return definition(modules, at.split_last()?.1, rest, aliases),
        _ if modules.contains_key(&own) && !rest.is_empty() => return definition(modules, &own, rest, aliases),
        _ => {}
    }
    match source::defined(items, name) {
        Some(Item::Type(alias)) => type_path(&alias.ty).and_then(|target| follow(&target)).or(Some(own)),
        Some(_) => Some(own),
        None if modules.contains_key(&own) => Some(own),
        None => source::imports(items).find_map(|(alias, full)| match alias.as_str() {
            "*" => follow(&[&full, &path[..1]].concat()),
            _ => (alias == *name).then(|| follow(&full))?,
        }),
    }
}

fn type_path(type_: &Type) -> Option<Names> {
    let Type::Path(type_) = type_ else { return None };
    Some(type_.path.segments.iter().map(|segment| segment.ident.to_string()).collect())
}

/// The definition of each item that another crate can name, by that name.
pub fn public_items(modules: &Modules) -> BTreeMap<String, Names> {
    let mut found = BTreeMap::new();
    export(modules, &[], "", &mut found);
    found
}

fn export(modules: &Modules, at: &[String], prefix: &str, found: &mut BTreeMap<String, Names>) {
    for item in modules[at].iter().filter(|item| source::visibility(item).is_some_and(is_public)) {
        let names = match item {
            Item::Use(item) => source::imported(&item.tree, &[]),
            Item::Mod(child) => {
                let name = child.ident.to_string();
                export(modules, &[at, std::slice::from_ref(&name)].concat(), &format!("{prefix}{name}::"), found);
                continue;
            }
            _ => Vec::from_iter(source::name(item).map(|name| (name.clone(), vec![name]))),
        };
        for (name, path) in names {
            // What comes from another crate has a name and no more.
            let place = definition(modules, at, &path, 0).unwrap_or_else(|| vec!["::".to_owned()]);
            let is_item = place.split_last().and_then(|(name, at)| source::defined(modules.get(at)?, name)).is_some();
            if modules.contains_key(&place) && (name == "*" || !is_item) {
                export(modules, &place, &format!("{prefix}{name}::").replace("*::", ""), found);
            } else {
                found.insert(format!("{prefix}{name}"), place);
            }
        }
    }
}

/// One version of a library.
pub struct Library<'a> {
    pub modules: &'a Modules,
    /// The public items that the release has too.
    pub items: BTreeMap<String, Names>,
}

impl<'a> Library<'a> {
    pub fn new(modules: &'a Modules, released: &BTreeSet<String>) -> Self {
        let mut items = public_items(modules);
        items.retain(|name, _| released.contains(name));
        Self { modules, items }
    }

    /// Whether `type_`, as the module `at` writes it, is the one defined at `place`.
    pub fn is(&self, at: &[String], type_: &Type, place: &Names) -> bool {
        type_path(type_).and_then(|path| definition(self.modules, at, &path, 0)).as_ref() == Some(place)
    }

    /// A type or bound of the module `at`, the same however it was imported. `own` is what `Self` is.
    pub fn spell(&self, at: &[String], own: &str, code: &impl ToTokens) -> String {
        self.words(at, own, code.to_token_stream()).replace(" , >", " >")
    }

    fn words(&self, at: &[String], own: &str, tokens: TokenStream) -> String {
        let is = |token: &TokenTree, symbol| matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol);
        let (tokens, mut words) = (Vec::from_iter(tokens), Vec::new());
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            words.push(match token {
                TokenTree::Ident(name) => {
                    let mut path = vec![name.to_string()];
                    while let [first, second, TokenTree::Ident(name), after @ ..] = rest
                        && is(first, ':')
                        && is(second, ':')
                    {
                        path.push(name.to_string());
                        rest = after;
                    }
                    if path == ["Self"] { own.to_owned() } else { self.name(at, path) }
                }
                TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
                    format!("[{}]", self.words(at, own, group.stream()))
                }
                TokenTree::Group(group) => format!("({})", self.words(at, own, group.stream())),
                other => other.to_string(),
            });
        }
        words.join(" ")
    }

    /// The first released name of one of the library's items, or else the crate and the last segment.
    fn name(&self, at: &[String], mut path: Names) -> String {
        if let Some(place) = definition(self.modules, at, &path, 0) {
            let released = self.items.iter().find(|(_, defined)| **defined == place);
            return released.map_or(path.last(), |(name, _)| Some(name)).cloned().unwrap_or_default();
        }
        if let Some((_, full)) = source::imports(&self.modules[at]).find(|(alias, _)| *alias == path[0]) {
            path.splice(..1, full);
        }
        path.drain(1..path.len().max(2) - 1);
        path.join("::")
    }
}
