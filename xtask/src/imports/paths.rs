//! The paths that an item mentions, and where they lead.

use proc_macro2::{TokenStream, TokenTree};
use syn::Item;
use syn::visit::{self, Visit};

use crate::source::{self, Modules, Names};

/// Ends the search for a name that stands for itself, as in `use anyhow::anyhow`.
const MOST_ALIASES: usize = 8;

/// One thing in a folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Module(String),
    /// Something that the folder's parent module defines.
    Item(String),
}

impl Node {
    pub fn name(&self) -> String {
        let (Self::Module(name) | Self::Item(name)) = self;
        name.clone()
    }
}

/// The paths in an item, less its local variables.
pub fn within(item: &Item) -> Vec<Names> {
    let mut found = Found::default();
    found.visit_item(item);
    found.paths.retain(|path| !matches!(&path[..], [name] if found.variables.contains(name)));
    found.paths
}

#[derive(Default)]
struct Found {
    paths: Vec<Names>,
    variables: Names,
}

impl Found {
    /// Macros and attributes have no grammar, so every `a::b` that is no field or method counts.
    fn scan(&mut self, tokens: TokenStream) {
        let mut before = String::new();
        for token in tokens {
            match &token {
                TokenTree::Punct(punct) => {
                    before.push(punct.as_char());
                    continue;
                }
                TokenTree::Ident(name) if before == "::" => {
                    self.paths.last_mut().into_iter().for_each(|path| path.push(name.to_string()));
                }
                TokenTree::Ident(name) if before != "." => self.paths.push(vec![name.to_string()]),
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
            before.clear();
        }
    }
}

impl Visit<'_> for Found {
    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.paths.extend(source::imported(&item.tree, &[]).into_iter().map(|(_, path)| path));
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !source::for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.variables.push(pattern.ident.to_string());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(list.tokens.clone());
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Follows a path of the module `user` through its own ancestors, and returns the folder in which
/// the path leaves them, and for what. A path into another crate gives nothing.
pub fn resolve(modules: &Modules, user: &[String], path: &[String]) -> Option<(Names, Node)> {
    Search { modules, user }.follow(user, path, true, 0)
}

struct Search<'a> {
    modules: &'a Modules,
    user: &'a [String],
}

impl Search<'_> {
    /// `alone` says that nothing came before `path`: a lone name is then no module.
    fn follow(&self, at: &[String], path: &[String], alone: bool, aliases: usize) -> Option<(Names, Node)> {
        let (name, rest) = path.split_first().filter(|_| aliases <= MOST_ALIASES)?;
        match name.as_str() {
            "crate" => return self.follow(&[], rest, false, aliases),
            "self" => return self.follow(at, rest, false, aliases),
            "super" => return self.follow(at.split_last()?.1, rest, false, aliases),
            _ => {}
        }
        let items = self.modules.get(at)?;
        let child = [at, &path[..1]].concat();
        if self.modules.contains_key(&child) && !(alone && rest.is_empty()) {
            return match self.user.starts_with(&child) {
                true => self.follow(&child, rest, false, aliases),
                false => Some((at.to_vec(), Node::Module(name.clone()))),
            };
        }
        if let Some((_, full)) = source::imports(items).find(|(alias, _)| alias == name) {
            return self.follow(at, &[&full, rest].concat(), false, aliases + 1);
        }
        if source::defined(items, name).is_some() {
            return Some((at.to_vec(), Node::Item(name.clone())));
        }
        let mut globs = source::imports(items).filter(|(alias, _)| alias == "*");
        globs.find_map(|(_, glob)| {
            let items = self.modules.get(&absolute(at, &glob))?;
            let is_child = |item: &Item| matches!(item, Item::Mod(child) if child.ident == name);
            let known = source::defined(items, name).is_some()
                || items.iter().any(is_child) && !rest.is_empty()
                || source::imports(items).any(|(alias, _)| alias == *name);
            self.follow(at, &[&glob, path].concat(), false, aliases + 1).filter(|_| known)
        })
    }
}

/// The module that `path` names in the module `at`.
fn absolute(at: &[String], path: &[String]) -> Names {
    let mut module = at.to_vec();
    for name in path {
        match name.as_str() {
            "crate" => module.clear(),
            "self" => {}
            "super" => drop(module.pop()),
            _ => module.push(name.clone()),
        }
    }
    module
}
