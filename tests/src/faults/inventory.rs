//! What a run leaves in the cluster, in a form that can be compared with another run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::{Object, World, lock};

const KINDS: [&str; 5] = ["Secret", "ServiceAccount", "ManagedToken", "RemoteSecret", "ImagePullSecret"];

/// The names that differ from run to run, each with the word that stands for it. Clones share them.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<Vec<(String, String)>>>);

impl Names {
    pub fn alias(&self, name: &str, word: &str) {
        lock(&self.0).push((name.to_owned(), word.to_owned()));
    }

    /// `text` with each alias applied.
    pub fn aliased(&self, text: &str) -> String {
        lock(&self.0).iter().rev().fold(text.to_owned(), |text, (name, word)| text.replace(name, word))
    }

    /// `text` with each alias applied, and with `#` for each word that is a hash or holds a long number.
    pub fn normal(&self, text: &str) -> String {
        let text = self.aliased(text);
        let mask = |piece: &str| {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            let is_hash = word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit());
            let is_number = word.chars().filter(char::is_ascii_digit).count() >= 6;
            if is_hash || is_number { piece.replacen(word, "#", 1) } else { piece.to_owned() }
        };
        text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).map(mask).collect()
    }
}

async fn objects(world: &World, cluster_wide: bool) -> Vec<Value> {
    let mut objects = Vec::new();
    for namespace in world.namespaces() {
        for kind in &KINDS[..4] {
            objects.extend(world.api.list(kind, &namespace).await);
        }
    }
    if cluster_wide {
        objects.extend(world.api.list(KINDS[4], "").await);
    }
    objects.retain(|object| object["type"] != "helm.sh/release.v1");
    objects
}

/// One line for each object: its name, type, keys, marks, finalizers, references and conditions.
/// Values are left to the scenario, since issued ones differ from run to run.
pub async fn shapes(world: &World, names: &Names, cluster_wide: bool) -> Vec<String> {
    let keys = |map: &Value| map.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect::<Vec<_>>();
    let shape = |object: &Value| {
        let metadata = &object["metadata"];
        let conditions = object.items("/status/conditions").iter();
        let conditions: BTreeSet<_> =
            conditions.map(|condition| ["/type", "/status", "/reason"].map(|field| condition.text(field))).collect();
        let shape = json!({
            "type": object["type"], "keys": keys(&object["data"]),
            "labels": metadata["labels"], "annotations": keys(&metadata["annotations"]),
            "owner": metadata["annotations"]["quintet.dev/owner"], "origin": metadata["annotations"]["quintet.dev/origin"],
            "finalizers": metadata["finalizers"], "deleting": metadata["deletionTimestamp"].is_string(),
            "references": [object.items("/secrets"), object.items("/imagePullSecrets")], "conditions": conditions,
        });
        names.normal(&format!("{} {}/{} {shape}", object.text("/kind"), object.namespace(), object.name()))
    };
    let mut objects = objects(world, cluster_wide).await;
    // kube-controller-manager makes each `default` in its own time, so it counts only once it is used.
    objects.retain(|object| {
        object.name() != "default" || object["kind"] != KINDS[1] || !object.items("/imagePullSecrets").is_empty()
    });
    let mut shapes: Vec<_> = objects.iter().map(shape).collect();
    shapes.sort();
    shapes
}

/// The resourceVersion of each Secret.
pub async fn versions(world: &World) -> BTreeMap<String, String> {
    let secrets = objects(world, false).await.into_iter().filter(|object| object["kind"] == "Secret");
    let version = |secret: Value| {
        (format!("{}/{}", secret.namespace(), secret.name()), secret.text("/metadata/resourceVersion").to_owned())
    };
    secrets.map(version).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_between_runs_is_masked() {
        let names = Names::default();
        names.alias("t0a1b2c3d", "NS");
        assert_eq!(names.normal("t0a1b2c3d-system/data-0badc0ffee/v1 a--20260101T101010Z"), "NS-system/data-#/v1 a--#");
    }
}
