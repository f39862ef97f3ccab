//! Data in each store and each layout, delivered by each route, and data that was deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use quintet_tests::services::moto::Moto;
use quintet_tests::services::vault::Vault;
use quintet_tests::{Object, Value, api, example, json, release};

use crate::story::{Case, Installation, Stage};

const KIND: &str = "RemoteSecret";
/// Each has a controller, and a namespace of its name.
const STORES: [&str; 3] = ["kubernetes", "vault", "aws"];
const REGION: &str = "eu-west-1";
// The policies that the release documented: admins have these in place.
const VAULT_POLICY: &str = r#"
    path "spi/data/*" { capabilities = ["create", "read", "update", "delete"] }
    path "auth/token/renew-self" { capabilities = ["update"] }"#;
const IAM_ACTIONS: &str = "CreateSecret DeleteSecret DescribeSecret GetSecretValue PutSecretValue RestoreSecret \
                           TagResource UpdateSecretVersionStage";

type Pairs<'a> = [(&'a str, &'a [u8])];

/// The RemoteSecrets with data. Outside stores hold the first plain and the second encoded.
const DATA: [(&str, &Pairs); 2] =
    [("text", &[("password", b"throwaway"), ("username", b"app")]), ("binary", &[("key", b"\xff\x00\xfe")])];

pub struct Everything {
    vault: Arc<Vault>,
    moto: Arc<Moto>,
}

/// The namespace of one store.
struct Tenant<'a> {
    stage: &'a Stage,
    ns: String,
    /// Where the RemoteSecret `text` delivers.
    targets: Vec<Value>,
}

impl<'a> Tenant<'a> {
    fn all(stage: &'a Stage) -> [Self; 3] {
        STORES.map(|store| {
            let mut targets = vec![json!({"namespace": stage.space(store)})];
            if store == "kubernetes" {
                targets.push(json!({"namespace": stage.space("granted"), "secret": {"name": "renamed"}}));
                targets.push(json!({"namespace": stage.space("by-login"), "clusterCredentialsSecret": "login"}));
            }
            Self { stage, ns: stage.space(store), targets }
        })
    }

    async fn declare(&self, name: &str, secret: Value, targets: &[Value]) {
        let (metadata, spec) =
            (json!({"namespace": self.ns, "name": name}), json!({"secret": secret, "targets": targets}));
        self.stage.api.apply(&json!({"kind": KIND, "metadata": metadata, "spec": spec})).await;
    }

    async fn send(&self, name: &str, data: &Pairs<'_>, partial: bool) {
        let mut upload = api::secret(&self.ns, "upload", data);
        upload["metadata"]["labels"] = json!({"appstudio.redhat.com/upload-secret": "remotesecret"});
        upload["metadata"]["annotations"] = json!({"appstudio.redhat.com/remotesecret-name": name});
        if partial {
            upload["metadata"]["annotations"]["appstudio.redhat.com/remotesecret-partial-update"] = "true".into();
        }
        self.stage.api.create(&upload).await;
    }

    async fn upload(&self, name: &str, data: &Pairs<'_>, partial: bool) {
        self.send(name, data, partial).await;
        self.stage.api.wait_gone("Secret", &self.ns, "upload").await;
    }

    /// Waits until every target of a RemoteSecret holds exactly `data`, and returns those Secrets.
    async fn delivers(&self, name: &str, data: &Pairs<'_>) -> Vec<Value> {
        let data: BTreeMap<_, _> = data.iter().map(|(key, value)| ((*key).to_owned(), value.to_vec())).collect();
        let resource = self.stage.api.wait_ready(KIND, &self.ns, name).await;
        let mut secrets = Vec::new();
        for target in resource.items("/status/targets") {
            let (namespace, name) = (target.text("/namespace"), target.text("/deployedSecret/name"));
            secrets.push(self.stage.api.wait("Secret", namespace, name, |secret| secret.data() == data).await);
        }
        assert_eq!(secrets.len(), resource.items("/spec/targets").len());
        secrets
    }

    async fn remove(&self, name: &str) {
        self.stage.api.delete(KIND, &self.ns, name).await;
        self.stage.api.wait_gone(KIND, &self.ns, name).await;
    }

    async fn create(&self) {
        let link = json!({"serviceAccount": {"managed": {"name": "client"}}});
        let text = json!({"name": "text", "labels": {"a": "b"}, "keys": [{"name": "username"}], "linkedTo": [link]});
        self.declare("text", text, &self.targets).await;
        self.upload("text", &DATA[0].1[1..], false).await;
        self.upload("text", &DATA[0].1[..1], true).await;
        for name in ["binary", "deleted"] {
            self.declare(name, json!({}), &self.targets[..1]).await;
            self.upload(name, DATA[1].1, false).await;
        }
        self.remove("deleted").await;
    }

    async fn works(&self) {
        let api = &self.stage.api;
        self.declare("deleted", json!({}), &self.targets[..1]).await;
        api.wait_reason(KIND, &self.ns, "deleted", "AwaitingData").await;
        self.upload("deleted", DATA[0].1, false).await;
        self.delivers("deleted", DATA[0].1).await;

        for (name, data) in DATA {
            let here = self.delivers(name, data).await.into_iter().find(|it| it.namespace() == self.ns).unwrap();
            api.delete("Secret", &self.ns, here.name()).await;
            self.delivers(name, data).await;
            let more: &Pairs = &[("more", b"1")];
            self.upload(name, more, true).await;
            let delivered = self.delivers(name, &[data, more].concat()).await;
            // What the release stored is revision 1. Its CRD has no room for a history.
            let history = api.get(KIND, &self.ns, name).await.unwrap()["status"]["history"].take();
            if !self.stage.runs_release() && !history.is_null() {
                assert_eq!(json!([history[0]["added"], history[1]["revision"]]), json!([["more"], 1]));
                let mut undo = api::secret(&self.ns, "upload", &[] as &Pairs);
                undo["metadata"]["labels"] = json!({"appstudio.redhat.com/upload-secret": "remotesecret"});
                undo["metadata"]["annotations"] =
                    json!({"appstudio.redhat.com/remotesecret-name": name, "quintet.dev/restore-revision": "1"});
                api.create(&undo).await;
                self.delivers(name, data).await;
            }

            self.remove(name).await;
            for secret in delivered {
                assert_eq!(api.get("Secret", secret.namespace(), secret.name()).await, None);
                assert_eq!(api.get("ServiceAccount", secret.namespace(), "client").await, None);
            }
        }
        // A rejection has a metric of its own.
        self.send("absent", DATA[0].1, true).await;
        api.wait("Event", &self.ns, "upload", |_| true).await;
        api.delete("Secret", &self.ns, "upload").await;
    }
}

impl Case for Everything {
    const CONTROLLER: &str = "upload-ingester";
    const KIND: Option<&str> = Some(KIND);

    async fn surround(stage: &Stage) -> Self {
        for suffix in STORES.into_iter().chain(["granted", "by-login"]) {
            stage.new_namespace(suffix).await;
        }
        let (home, granted, cluster) = (stage.space("kubernetes"), stage.space("granted"), &stage.cluster);
        let grant = example("upload-ingester/grant.yaml").replace("namespace: ci", &format!("namespace: {home}"));
        let grant = grant.replace("namespace: staging", &format!("namespace: {granted}"));
        stage.api.apply_yaml("", &grant).await;
        release::wait_for_roles(&stage.api, &release::user(&home, "deliverer"), &api::documents(&grant)).await;
        let kubeconfig = cluster.kubeconfig_for(&cluster.url, &cluster.admin_token, "default");
        stage.provide(&home, "login", "kubeconfig", &kubeconfig).await;

        let (vault, moto) = tokio::join!(Vault::start(&stage.planted, VAULT_POLICY), Moto::start(&stage.planted));
        stage.provide(&stage.system, "vault", "token", &vault.new_token(json!({})).await).await;
        moto.allow_only(IAM_ACTIONS.split(' ').map(|action| format!("secretsmanager:{action}")).collect());
        let key = moto.new_key();
        let file = format!("[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n", key.id, key.secret);
        stage.provide(&stage.system, "aws", "credentials", &file).await;
        Self { vault: stage.keep(vault), moto: stage.keep(moto) }
    }

    fn installations(&self, stage: &Stage) -> Vec<Installation> {
        let kubernetes = json!({"watchNamespaces": [stage.space("kubernetes"), stage.space("granted")]});
        let vault = json!({
            "watchNamespaces": [stage.space("vault")], "store": "vault",
            "vaultHost": self.vault.url, "vaultAuthMethod": "token-file", "vaultTokenSecret": "vault",
        });
        let aws = json!({
            "watchNamespaces": [stage.space("aws")], "store": "aws",
            "awsRegion": REGION, "awsEndpointUrl": self.moto.url, "awsCredentialsSecret": "aws",
        });
        STORES.into_iter().zip([kubernetes, vault, aws]).map(|(name, values)| Installation::new(name, values)).collect()
    }

    async fn create(&self, stage: &Stage) {
        join_all(Tenant::all(stage).iter().map(Tenant::create)).await;
    }

    async fn in_place(&self, stage: &Stage) {
        for tenant in Tenant::all(stage) {
            for (name, data) in DATA {
                tenant.delivers(name, data).await;
            }
        }
    }

    fn calls(&self) -> usize {
        let vault = self.vault.relay.counter(|name| !name.starts_with("GET") && !name.contains("/auth/"));
        let aws = self.moto.relay.counter(|name| !matches!(name, "GetSecretValue" | "DescribeSecret"));
        vault() + aws()
    }

    /// The current version of each entry, as the request that writes it.
    async fn outside(&self, stage: &Stage) -> Value {
        let mut entries = json!({});
        for (name, _) in DATA {
            let path = format!("spi/data/{}/{name}", stage.space("vault"));
            let data = self.vault.get(&path).await.1["data"]["data"].take();
            entries["vault"][path] = json!({"options": {"cas": 0}, "data": data});

            let id = format!("spi-1/{}/{name}", stage.space("aws"));
            let current = json!({"SecretId": id, "VersionStage": "AWSCURRENT"});
            let mut entry = self.moto.secrets_manager(REGION, "GetSecretValue", &current).await.unwrap();
            let is_kept = |field: &str| ["Name", "SecretString", "SecretBinary"].contains(&field);
            entry.as_object_mut().unwrap().retain(|field, _| is_kept(field));
            entries["aws"][id] = entry;
        }
        entries
    }

    async fn restore(&self, _: &Stage, outside: &Value) {
        for (path, entry) in outside["vault"].as_object().unwrap() {
            self.vault.post(path, entry).await;
        }
        for entry in outside["aws"].as_object().unwrap().values() {
            self.moto.secrets_manager(REGION, "CreateSecret", entry).await.unwrap();
        }
    }

    async fn works(&self, stage: &Stage) {
        join_all(Tenant::all(stage).iter().map(Tenant::works)).await;
    }
}
