//! Reading a spec: each target's Secret, the ServiceAccounts to link, and what is refused.

use common::{Key, key, text};

use super::naming::Namer;
use crate::api::{self, MAX_LINKS, REFUSED_TYPES, SecretSpec, Strings, Template};
use crate::names;

/// One ServiceAccount, with all the links that name it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub name: String,
    /// Its labels and annotations, if it is ours to create.
    pub managed: Option<(Strings, Strings)>,
    pub in_secrets: bool,
    pub in_pull_secrets: bool,
}

/// `spec.secret` with a target's overrides.
pub fn template(owner: &Key, spec: &SecretSpec, target: &api::Target) -> Template {
    let own = target.secret.clone().unwrap_or_default();
    let first = |choices: &[&String]| choices.iter().copied().find(|it| !it.is_empty()).cloned().unwrap_or_default();
    Template {
        name: first(&[&own.name, &spec.name]),
        generate_name: first(&[&own.generate_name, &spec.generate_name, &format!("{}-secret-", owner.name)]),
        labels: own.labels.or_else(|| Some(spec.labels.clone())),
        annotations: own.annotations.or_else(|| Some(spec.annotations.clone())),
    }
}

/// The schema refuses most of this too, but remote-secret's CRD, or an object older than ours, does not.
pub fn check(spec: &SecretSpec, template: &Template) -> Result<(), String> {
    if REFUSED_TYPES.contains(&spec.type_or_default()) {
        return Err(format!("a Secret of type {} cannot be delivered; use another type", spec.type_));
    }
    check_metadata(template)
}

fn check_metadata(template: &Template) -> Result<(), String> {
    let mut listed = template.labels.iter().chain(&template.annotations).flat_map(Strings::keys);
    match listed.find(|name| *name == names::UPLOAD || name.starts_with("quintet.dev/")) {
        Some(name) => Err(format!("what is delivered cannot carry {}; remove it", text::quoted(name))),
        None => Ok(()),
    }
}

/// The ServiceAccounts of `spec.secret.linkedTo`. `recorded` are the names in the status.
pub fn accounts(owner: &Key, spec: &SecretSpec, recorded: &[String]) -> Result<Vec<Account>, String> {
    if spec.linked_to.len() > MAX_LINKS {
        return Err(format!("there are more than {MAX_LINKS} links; remove some"));
    }
    let links: Vec<_> = spec.linked_to.iter().map(|link| link.service_account.clone().unwrap_or_default()).collect();
    let referenced = links.iter().flat_map(|link| &link.reference).map(|it| it.name.as_str());
    let mut namer = Namer::new(owner, referenced.chain(links.iter().flat_map(|it| &it.managed).map(|it| &*it.name)));
    let mut accounts = Vec::<Account>::new();
    for link in &links {
        let (name, managed) = match (&link.reference, &link.managed) {
            (Some(reference), _) if !reference.name.is_empty() => (reference.name.clone(), None),
            (_, Some(managed)) if !managed.name.is_empty() || !managed.generate_name.is_empty() => {
                check_metadata(managed)?;
                let metadata = [&managed.labels, &managed.annotations].map(|map| map.clone().unwrap_or_default());
                (namer.name(managed, recorded, Vec::new), Some(metadata.into()))
            }
            _ => return Err("a link names no ServiceAccount; set reference.name or managed.name".to_owned()),
        };
        key::name(&name)?;
        let position = accounts.iter().position(|account| account.name == name).unwrap_or_else(|| {
            accounts.push(Account { name, ..Account::default() });
            accounts.len() - 1
        });
        let account = &mut accounts[position];
        account.managed = account.managed.take().or(managed);
        match link.as_.as_str() {
            "" | "secret" => account.in_secrets = true,
            "imagePullSecret" => account.in_pull_secrets = true,
            other => return Err(format!("as is {}; use secret or imagePullSecret", text::quoted(other))),
        }
    }
    Ok(accounts)
}
