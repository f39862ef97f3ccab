//! What a kubelet would do for one container: its arguments, environment and volumes, with each
//! mount path moved under a scratch folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::api::{Api, Object};

const ACCOUNT_MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// One container of one Pod.
#[derive(Clone)]
pub struct Pod {
    pub name: String,
    pub namespace: String,
    /// The Pod's spec.
    pub spec: Value,
    /// The container, from that spec.
    pub container: Value,
    /// The folder that stands for `/`.
    pub root: PathBuf,
}

impl Pod {
    /// The container at the JSON pointer `container` in a Pod spec, such as `/containers/0`.
    pub fn new(namespace: &str, spec: &Value, container: &str) -> Self {
        let container = spec.pointer(container).expect("the container").clone();
        let name = format!("{}-{:06x}", container.text("/name"), fastrand::u32(..1 << 24));
        let root = crate::daemon::scratch(&name);
        Self { name, namespace: namespace.to_owned(), spec: spec.clone(), container, root }
    }

    pub fn account(&self) -> &str {
        self.spec["serviceAccountName"].as_str().unwrap_or("default")
    }

    /// Where a path of the container really is.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.join(inside.trim_start_matches('/'))
    }

    /// The container's variables, with paths as the container sees them.
    pub async fn environment(&self, api: &Api) -> BTreeMap<String, String> {
        assert!(self.container["envFrom"].is_null(), "the harness does not support envFrom");
        let mut environment = BTreeMap::new();
        for variable in self.container.items("/env") {
            let (from, secret) = (&variable["valueFrom"], &variable["valueFrom"]["secretKeyRef"]);
            let value = match from.text("/fieldRef/fieldPath") {
                _ if from.is_null() => expand(variable.text("/value"), &environment),
                "metadata.name" => self.name.clone(),
                "metadata.namespace" => self.namespace.clone(),
                "status.podIP" => "127.0.0.1".to_owned(),
                _ if secret.is_object() => {
                    let found = api.get("Secret", &self.namespace, secret.text("/name")).await;
                    found.and_then(|found| found.value(secret.text("/key"))).unwrap_or_else(|| panic!("no {secret}"))
                }
                _ => panic!("the harness does not support {variable}"),
            };
            environment.insert(variable.text("/name").to_owned(), value);
        }
        environment
    }

    /// The container's arguments, with paths as the container sees them.
    pub fn arguments(&self, environment: &BTreeMap<String, String>) -> Vec<String> {
        self.container.items("/args").iter().map(|arg| expand(arg.text(""), environment)).collect()
    }

    /// Moves a mounted path that is all of `text`, or that follows its `=`, to where it really is.
    pub fn relocate(&self, text: &str) -> String {
        let (flag, value) = text.split_at(text.find("=/").map_or(0, |at| at + 1));
        let mounts = self.container.items("/volumeMounts").iter().map(|mount| mount.text("/mountPath"));
        if mounts.chain([ACCOUNT_MOUNT]).any(|mount| Path::new(value).starts_with(mount)) {
            return format!("{flag}{}", self.path(value).display());
        }
        text.to_owned()
    }

    /// Writes the volumes' files. Call it again to do what a kubelet does when a source changes.
    pub async fn sync_volumes(&self, api: &Api, cluster_ca: &str) {
        let token = api.token(&self.namespace, self.account(), None).await;
        for (name, text) in [("token", &*token), ("ca.crt", cluster_ca), ("namespace", &self.namespace)] {
            replace(&self.path(ACCOUNT_MOUNT).join(name), text.as_bytes());
        }
        for mount in self.container.items("/volumeMounts") {
            assert!(mount["subPath"].is_null(), "the harness does not support subPath");
            let folder = self.path(mount.text("/mountPath"));
            fs::create_dir_all(&folder).unwrap();
            let volume = self.spec.items("/volumes").iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.unwrap_or_else(|| panic!("no volume for {mount}"));
            let projected = volume.items("/projected/sources");
            for source in if projected.is_empty() { std::slice::from_ref(volume) } else { projected } {
                for (name, bytes) in self.files(api, source).await {
                    replace(&folder.join(name), &bytes);
                }
            }
        }
    }

    async fn files(&self, api: &Api, source: &Value) -> BTreeMap<String, Vec<u8>> {
        if source["emptyDir"].is_object() || source["persistentVolumeClaim"].is_object() {
            return BTreeMap::new();
        }
        if let Some(request) = source.get("serviceAccountToken") {
            let token = api.token(&self.namespace, self.account(), request["audience"].as_str()).await;
            return BTreeMap::from([(request.text("/path").to_owned(), token.into_bytes())]);
        }
        let (kind, reference) = match (source.get("secret"), source.get("configMap")) {
            (Some(reference), _) => ("Secret", reference),
            (_, Some(reference)) => ("ConfigMap", reference),
            _ => panic!("the harness does not support the volume {source}"),
        };
        let name = reference["secretName"].as_str().unwrap_or(reference.text("/name"));
        let found = api.get(kind, &self.namespace, name).await.or((reference["optional"] == true).then(|| json!({})));
        let object = found.unwrap_or_else(|| panic!("the Pod mounts {kind} {name}, which does not exist"));
        let files: BTreeMap<_, _> = match object["data"].as_object() {
            Some(data) if kind == "ConfigMap" => {
                data.iter().map(|(key, text)| (key.clone(), text.text("").into())).collect()
            }
            _ => object.data(),
        };
        match reference.items("/items") {
            [] => files,
            items => items
                .iter()
                .filter_map(|item| Some((item.text("/path").into(), files.get(item.text("/key"))?.clone())))
                .collect(),
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let next = path.with_added_extension("next");
    fs::write(&next, bytes).and_then(|()| fs::rename(next, path)).unwrap();
}

/// Expands `$(NAME)` and `$$`.
fn expand(text: &str, environment: &BTreeMap<String, String>) -> String {
    let fill = |part: &str| {
        environment.iter().fold(part.to_owned(), |part, (name, value)| part.replace(&format!("$({name})"), value))
    };
    text.split("$$").map(fill).collect::<Vec<_>>().join("$")
}
