//! What a library's declarations promise, one fact per line.
//!
//! A fact with `requires` is a demand on the user: a bound, a method to implement, or a field or variant
//! to name when building or matching `all of` a type. Such a fact may go, and may not be added.

use std::collections::BTreeSet;

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Attribute, Fields, FnArg, Generics, ImplItem, Item, ItemImpl, Signature, Token, TraitItem, WherePredicate};

use super::names::{Library, is_public};
use crate::source;

pub const REQUIRES: &str = " requires ";

pub fn of(library: &Library) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for (name, place) in &library.items {
        facts.insert(name.clone());
        let Some((defined, at)) = place.split_last() else { continue };
        let Some(item) = source::defined(&library.modules[at], defined) else { continue };
        Writer { library, at, own: name.clone(), facts: &mut facts }.item(name, item);
        for (at, items) in library.modules {
            for item in items {
                if let Item::Impl(block) = item
                    && library.is(at, &block.self_ty, place)
                {
                    let own = library.spell(at, "", &block.self_ty);
                    Writer { library, at, own, facts: &mut facts }.block(name, block);
                }
            }
        }
    }
    facts
}

/// Writes down the facts of code in one module.
struct Writer<'a> {
    library: &'a Library<'a>,
    at: &'a [String],
    /// What `Self` is.
    own: String,
    facts: &'a mut BTreeSet<String>,
}

fn is_open(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| attribute.path().is_ident("non_exhaustive"))
}

impl Writer<'_> {
    fn spell(&self, code: &impl ToTokens) -> String {
        self.library.spell(self.at, &self.own, code)
    }

    fn has_type(&mut self, name: &str, type_: &impl ToTokens) {
        self.facts.insert(format!("{name} is {}", self.spell(type_)));
    }

    fn demand(&mut self, thing: &str, demands: impl IntoIterator<Item = String>) {
        self.facts.insert(thing.to_owned());
        self.facts.extend(demands.into_iter().map(|demand| format!("{thing}{REQUIRES}{demand}")));
    }

    fn item(&mut self, name: &str, item: &Item) {
        match item {
            Item::Fn(function) => self.function(name, &function.sig),
            Item::Const(constant) => self.has_type(name, &constant.ty),
            Item::Static(value) => self.has_type(name, &value.ty),
            Item::Type(alias) => self.has_type(name, &alias.ty),
            Item::Struct(item) => {
                self.type_(name, &item.attrs, &item.generics);
                self.fields(name, &item.attrs, &item.fields, false);
            }
            Item::Enum(item) => {
                self.type_(name, &item.attrs, &item.generics);
                if !is_open(&item.attrs) {
                    self.demand(&format!("all of {name}"), item.variants.iter().map(|it| it.ident.to_string()));
                }
                for variant in &item.variants {
                    let name = format!("{name}::{}", variant.ident);
                    self.fields(&name, &variant.attrs, &variant.fields, true);
                    self.facts.insert(name);
                }
            }
            Item::Trait(item) => {
                self.demand(name, Vec::from_iter(item.supertraits.iter().map(|bound| self.spell(bound))));
                for member in &item.items {
                    let (member, is_provided) = match member {
                        TraitItem::Fn(method) => {
                            self.function(&format!("{name}::{}", method.sig.ident), &method.sig);
                            (&method.sig.ident, method.default.is_some())
                        }
                        TraitItem::Const(constant) => (&constant.ident, constant.default.is_some()),
                        TraitItem::Type(type_) => (&type_.ident, false),
                        _ => continue,
                    };
                    self.facts.insert(format!("{name}::{member}"));
                    self.demand(name, (!is_provided).then(|| member.to_string()));
                }
            }
            _ => {}
        }
    }

    fn type_(&mut self, name: &str, attributes: &[Attribute], generics: &Generics) {
        self.bounds(name, generics);
        let lifetimes = generics.lifetimes().count();
        let types = generics.type_params().filter(|parameter| parameter.default.is_none()).count();
        self.facts.insert(format!("{name} takes {lifetimes} lifetimes and {types} types"));
        let derives = attributes.iter().filter(|attribute| attribute.path().is_ident("derive"));
        let derives = derives.flat_map(|it| it.parse_args_with(Punctuated::<syn::Path, Token![,]>::parse_terminated));
        for derived in derives.flatten() {
            self.implements(name, &derived);
            if derived.segments.first().is_some_and(|first| first.ident == "thiserror") {
                self.facts.insert(format!("{name} implements Display"));
            }
        }
    }

    /// Without its bounds, since a derive states none.
    fn implements(&mut self, name: &str, trait_: &syn::Path) {
        if let Some(last) = trait_.segments.last() {
            self.facts.insert(format!("{name} implements {}{}", last.ident, self.spell(&last.arguments)));
        }
    }

    fn fields(&mut self, name: &str, attributes: &[Attribute], fields: &Fields, in_enum: bool) {
        let mut public = Vec::new();
        for (index, field) in fields.iter().enumerate().filter(|(_, field)| in_enum || is_public(&field.vis)) {
            let label = field.ident.as_ref().map_or(index.to_string(), ToString::to_string);
            self.has_type(&format!("{name}.{label}"), &field.ty);
            public.push(label);
        }
        if public.len() == fields.len() && !is_open(attributes) {
            self.demand(&format!("all of {name}"), public);
        }
    }

    fn block(&mut self, name: &str, block: &ItemImpl) {
        if let Some((_, trait_, _)) = &block.trait_ {
            return self.implements(name, trait_);
        }
        for member in &block.items {
            match member {
                ImplItem::Fn(method) if is_public(&method.vis) && !source::for_tests(&method.attrs) => {
                    let name = format!("{name}::{}", method.sig.ident);
                    self.function(&name, &method.sig);
                    self.bounds(&name, &block.generics);
                }
                ImplItem::Const(constant) if is_public(&constant.vis) => {
                    self.has_type(&format!("{name}::{}", constant.ident), &constant.ty);
                }
                _ => {}
            }
        }
    }

    fn function(&mut self, name: &str, signature: &Signature) {
        let input = |input: &FnArg| match input {
            FnArg::Receiver(own) => self.library.spell(self.at, "self", &own.ty),
            FnArg::Typed(argument) => self.spell(&argument.ty),
        };
        let inputs = Vec::from_iter(signature.inputs.iter().map(input)).join(", ");
        let output = match &signature.output {
            syn::ReturnType::Default => "()".to_owned(),
            syn::ReturnType::Type(_, type_) => self.spell(type_),
        };
        let kind = if signature.asyncness.is_some() { "async fn" } else { "fn" };
        self.facts.insert(format!("{name} is {kind}({inputs}) -> {output}"));
        self.facts.extend(signature.constness.map(|_| format!("{name} is const")));
        self.bounds(name, &signature.generics);
    }

    fn bounds(&mut self, name: &str, generics: &Generics) {
        let inline = generics.type_params().map(|parameter| (parameter.ident.to_string(), &parameter.bounds));
        let clauses = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
        let clauses = clauses.filter_map(|clause| match clause {
            WherePredicate::Type(clause) => Some((self.spell(&clause.bounded_ty), &clause.bounds)),
            _ => None,
        });
        let mut demands = Vec::new();
        for (type_, bounds) in inline.chain(clauses) {
            demands.extend(bounds.iter().map(|bound| format!("{type_}: {}", self.spell(bound))));
        }
        self.demand(name, demands);
    }
}
