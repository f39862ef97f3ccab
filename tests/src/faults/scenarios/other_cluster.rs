//! upload-ingester delivers to a second real API server, which it cannot watch, and cleans up there.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::faults::{Scenario, Trial};
use crate::{Api, Object, api, release};

const NAME: &str = "upload-ingester";
const KIND: &str = "RemoteSecret";

pub fn all() -> Vec<Scenario> {
    vec![Scenario::new(NAME, "delivery to another cluster", |trial| Box::pin(delivery(trial)))]
}

/// Makes a namespace with a ServiceAccount `app` that may deliver there, and returns its token.
async fn prepare(there: &Api, ns: &str) -> String {
    let metadata = json!({"namespace": ns, "name": "app"});
    let verbs = ["get", "create", "update", "delete"];
    let rule = json!({"apiGroups": [""], "resources": ["secrets", "serviceaccounts"], "verbs": verbs});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "app"});
    let subject = json!({"kind": "ServiceAccount", "namespace": ns, "name": "app"});
    let objects = [
        json!({"kind": "Namespace", "metadata": {"name": ns}}),
        json!({"kind": "ServiceAccount", "metadata": metadata}),
        json!({"kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({"kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": [subject]}),
    ];
    for object in &objects {
        there.create(object).await;
    }
    release::wait_for_roles(there, &release::user(ns, "app"), &objects).await;
    there.token(ns, "app", None).await
}

async fn delivery(trial: &Trial) -> Value {
    let (api, ns, far, value) = (&trial.api, &trial.namespace, Cluster::shared().await, trial.marker());
    let (there, url) = (far.api(), trial.proxy_cluster(&far));
    let token = prepare(&there, ns).await;
    trial.planted.add(&token);
    api.create(&api::secret(ns, "login", &[("kubeconfig", far.kubeconfig_for(&url, &token, ns))])).await;
    let release = trial.install(NAME, json!({"allowEndpoints": [url]})).await;
    let link = json!({"serviceAccount": {"reference": {"name": "app"}}});
    let target = json!({"namespace": ns, "apiUrl": url, "clusterCredentialsSecret": "login"});
    let spec = json!({"secret": {"name": "db", "linkedTo": [link]}, "targets": [target]});
    api.create(&json!({"kind": KIND, "metadata": {"namespace": ns, "name": "db"}, "spec": spec})).await;
    let mut upload = api::secret(ns, "upload", &[("a", &value)]);
    upload["metadata"]["labels"] = json!({"appstudio.redhat.com/upload-secret": "remotesecret"});
    upload["metadata"]["annotations"] = json!({"appstudio.redhat.com/remotesecret-name": "db"});
    api.create(&upload).await;
    trial.run(&release).await;

    let found = async || {
        let is_uploaded = |secret: &Value| json!([secret.name(), secret.value("a").as_ref() == Some(&value)]);
        let secrets: Vec<_> = there.list("Secret", ns).await.iter().map(is_uploaded).collect();
        json!([secrets, there.get("ServiceAccount", ns, "app").await.unwrap().items("/secrets")])
    };
    api.wait_ready(KIND, ns, "db").await;
    assert_eq!(found().await, json!([[["db", true]], [{"name": "db"}]]));
    api.patch(KIND, ns, "db", &json!({"spec": {"targets": []}})).await;
    api.wait(KIND, ns, "db", |resource| resource.condition("Deployed")["reason"] == "NoTargets").await;
    assert_eq!(found().await, json!([[], []]));
    Value::Null
}
