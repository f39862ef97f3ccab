//! Pure decisions about one copy: whose it is, and what it should become.

use common::secret::{self, Claim, Data, Mark, Origin, Owner, Wanted};
use common::{Key, Problem};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;

use crate::api::{KIND, Template};
use crate::docker::{SECRET_KEY, SECRET_TYPE};
use crate::rule::Rule;

const IMPS_LABEL: &str = "images.banzaicloud.io/owner-uid";
/// imps keeps the whole Secret in this annotation, credentials included.
const IMPS_ANNOTATION: &str = "banzaicloud.com/last-applied";

/// What every copy of a rule holds. It has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Content {
    pub owner: Owner,
    pub template: Template,
    pub json: String,
    /// When the first of its tokens expires.
    pub expires: Option<Timestamp>,
}

/// Whose copy a Secret is, going by its metadata.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Marked(Owner),
    /// imps made it, for the resource with this UID or name, and it has yet to be taken over.
    Imps {
        uid: Option<String>,
        name: Option<String>,
    },
}

impl Holder {
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        if let Some(mark) = Mark::of(metadata) {
            return [KIND, crate::NAME].contains(&mark.owner.kind.as_str()).then_some(Self::Marked(mark.owner));
        }
        let uid = metadata.labels.as_ref().and_then(|labels| labels.get(IMPS_LABEL)).cloned();
        let mut references = metadata.owner_references.iter().flatten();
        let name = references.find(|reference| reference.kind == KIND).map(|reference| reference.name.clone());
        (uid.is_some() || name.is_some()).then_some(Self::Imps { uid, name })
    }

    pub fn is(&self, rule: &Rule) -> bool {
        match self {
            Self::Marked(owner) => *owner == rule.owner,
            Self::Imps { uid, name } => {
                rule.uid.is_some() && (*uid == rule.uid || name.as_deref() == Some(rule.name()))
            }
        }
    }
}

/// Whether imps made `secret` for `rule`. Its refresher left only the annotation on its target.
fn is_inherited(rule: &Rule, secret: &Secret) -> bool {
    match rule.claim() {
        Claim::ByFlag => Mark::of(&secret.metadata).is_none() && secret::annotation(secret, IMPS_ANNOTATION).is_some(),
        _ => {
            Holder::of(&secret.metadata).is_some_and(|holder| matches!(holder, Holder::Imps { .. }) && holder.is(rule))
        }
    }
}

impl Content {
    fn wanted(&self, key: &Key, claim: Claim) -> Wanted {
        let data = Data::from([(SECRET_KEY.to_owned(), self.json.clone().into_bytes())]);
        let mut wanted = Wanted::new(key.clone(), self.owner.clone(), claim, data);
        wanted.type_ = Some(SECRET_TYPE.to_owned());
        wanted.labels = self.template.labels.clone();
        wanted.annotations = self.template.annotations.clone();
        wanted
    }

    /// The rule's own parts of a copy that held this content at `version`. A merge patch leaves
    /// the other parts alone, so this is all that planning one needs, and it saves a read.
    pub fn recall(&self, key: &Key, version: u64, origin: Origin) -> Secret {
        let Template { mut labels, mut annotations, .. } = self.template.clone();
        let parts = secret::Parts {
            keys: [SECRET_KEY.to_owned()].into(),
            labels: labels.keys().cloned().collect(),
            annotations: annotations.keys().cloned().collect(),
        };
        Mark { owner: self.owner.clone(), origin, parts }.stamp(&mut labels, &mut annotations);
        Secret {
            metadata: ObjectMeta {
                namespace: Some(key.namespace.clone()),
                name: Some(key.name.clone()),
                resource_version: Some(version.to_string()),
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            data: Some([(SECRET_KEY.to_owned(), ByteString(self.json.clone().into_bytes()))].into()),
            type_: Some(SECRET_TYPE.to_owned()),
            ..Secret::default()
        }
    }
}

/// What `rule` wants of the Secret `key`. `complete` says whether every source has resolved once:
/// until then a copy made by imps may hold entries that `content` lacks.
pub fn wanted(
    rule: &Rule,
    content: &Content,
    complete: bool,
    key: &Key,
    observed: Option<&Secret>,
) -> Result<Wanted, Problem> {
    let mut wanted = content.wanted(key, rule.claim());
    wanted.inherited = observed.is_some_and(|secret| is_inherited(rule, secret));
    if wanted.inherited && !complete {
        return Err(awaiting_sources(key));
    }
    wanted.remove.labels.insert(IMPS_LABEL.to_owned());
    wanted.remove.annotations.insert(IMPS_ANNOTATION.to_owned());
    // A restore changes the UID in such a reference, and the garbage collector would take the copy.
    wanted.remove_references_to = Some(KIND);
    Ok(wanted)
}

fn awaiting_sources(key: &Key) -> Problem {
    let message = format!(
        "Secret {key} was made by imps, and stays as it is until every source has resolved once; \
         repair or remove the failing source"
    );
    Problem::await_edit("AwaitingSources", message)
}

/// The step that ends `rule`'s hold on a copy that it no longer wants.
pub fn release(rule: &Rule, complete: bool, observed: &Secret) -> Result<secret::Step, Problem> {
    match is_inherited(rule, observed) {
        true if complete || rule.is_retired() => Ok(secret::Step::Delete(Box::new(observed.metadata.clone()))),
        true => Err(awaiting_sources(&Key::of(&observed.metadata))),
        false => Ok(secret::plan_release(&rule.owner, observed)),
    }
}

pub fn is_a_source(key: &Key) -> Problem {
    let message = format!("Secret {key} is one of the rule's sources; rename it, or leave its namespace out");
    Problem::await_edit("Conflict", message)
}

pub fn is_taken(key: &Key, by: &Rule) -> Problem {
    let message = format!("Secret {key} belongs to {KIND} {}; choose another name, or remove that rule", by.name());
    Problem::await_edit("Conflict", message)
}

#[cfg(test)]
mod tests {
    use common::secret::Step;
    use serde_json::{Value, json};

    use super::*;
    use crate::rule::tests::rule;

    fn key() -> Key {
        Key::new("team", "pull")
    }

    fn content(rule: &Rule, json: &str) -> Content {
        Content { owner: rule.owner.clone(), template: rule.secret.clone(), json: json.to_owned(), expires: None }
    }

    fn step(rule: &Rule, content: &Content, complete: bool, observed: Option<&Secret>) -> Result<Step, Problem> {
        secret::plan(&wanted(rule, content, complete, &key(), observed)?, observed)
    }

    fn existing(mut metadata: Value) -> Secret {
        metadata["resourceVersion"] = json!("7");
        serde_json::from_value(json!({"metadata": metadata, "type": SECRET_TYPE, "data": {SECRET_KEY: "e30="}}))
            .unwrap()
    }

    #[test]
    fn a_recalled_copy_gives_the_same_patch_as_one_that_was_read() {
        let (old_rule, mut new_rule) = (rule("all"), rule("all"));
        new_rule.secret.labels = [("tier".to_owned(), "b".to_owned())].into();
        let (old, new) = (content(&old_rule, "old"), content(&new_rule, "new"));
        let Ok(Step::Create { secret: mut read, .. }) = step(&old_rule, &old, true, None) else { panic!() };
        read.metadata.resource_version = Some("7".into());
        read.metadata.labels.get_or_insert_default().insert("foreign".into(), "x".into());
        let recalled = old.recall(&key(), 7, Origin::Created);
        assert!(step(&old_rule, &old, true, Some(&recalled)) == Ok(Step::Nothing));
        let Ok(Step::Patch(patch)) = step(&new_rule, &new, true, Some(&recalled)) else { panic!() };
        assert_eq!(patch["metadata"]["labels"], json!({"team": null, "tier": "b"}));
        assert!(step(&new_rule, &new, true, Some(&read)) == Ok(Step::Patch(patch)));
    }

    #[test]
    fn a_copy_from_imps_waits_for_every_source_and_then_loses_its_leftovers() {
        let (rule, annotations) = (rule("all"), json!({IMPS_ANNOTATION: "zip"}));
        let reference = json!({"apiVersion": "v1", "kind": KIND, "name": "all", "uid": "from-before-a-restore"});
        for metadata in [
            json!({"labels": {IMPS_LABEL: "uid-of-all"}, "annotations": annotations}),
            json!({"ownerReferences": [reference], "annotations": annotations}),
        ] {
            let (copy, content) = (existing(metadata), content(&rule, "new"));
            assert_eq!(step(&rule, &content, false, Some(&copy)).err().unwrap().reason, "AwaitingSources");
            assert!(release(&rule, false, &copy).is_err());
            assert!(matches!(release(&rule, true, &copy), Ok(Step::Delete(_))));
            let Ok(Step::Patch(patch)) = step(&rule, &content, true, Some(&copy)) else { panic!() };
            assert_eq!(patch["metadata"]["annotations"].get(IMPS_ANNOTATION), Some(&Value::Null));
            assert_eq!(patch["metadata"]["annotations"]["quintet.dev/origin"], "created");
        }
    }

    #[test]
    fn a_copy_that_imps_made_for_another_resource_is_foreign() {
        let (rule, copy) = (rule("all"), existing(json!({"labels": {IMPS_LABEL: "uid-of-other"}})));
        assert_eq!(step(&rule, &content(&rule, "new"), true, Some(&copy)).err().unwrap().reason, "Conflict");
        assert!(release(&rule, true, &copy) == Ok(Step::Nothing));
    }
}
