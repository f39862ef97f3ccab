//! A token from each issuer, by each kind of credential, in each format.

use std::sync::Arc;

use axum::Router;
use bytes::Bytes;
use http::request::Parts;
use quintet_tests::doubles::github::GitHub;
use quintet_tests::server::Server;
use quintet_tests::services::oauth2::AuthorizationServer;
use quintet_tests::{Object, Value, api, eventually, json, pki};

use crate::story::{Case, Installation, Stage};

const KIND: &str = "ManagedToken";
// A fingerprint covers the issuer's URL, so these stay the same in each run, and a proxy finds the port.
const GITHUB: &str = "http://github.test";
const OAUTH2: &str = "http://login.test/token";
const CLIENT: [(&str, &str); 2] = [("client-id", "orders"), ("client-secret", "throwaway-client-secret")];
/// The token whose Secret someone else made.
const ADOPTED: &str = "runner-by-app";

pub struct Everything {
    github: Arc<GitHub>,
    oauth2: Arc<AuthorizationServer>,
    proxy: Arc<Server>,
}

/// Each one's name, which is also its Secret's, the key of its token, and its spec.
fn tokens() -> [(&'static str, &'static str, Value); 6] {
    let oauth2 = |client_auth: Option<&str>| {
        let parameters = json!({"resource": "https://orders.example"});
        let mut oauth2 = json!({"tokenUrl": OAUTH2, "scopes": ["orders:read"], "parameters": parameters});
        client_auth.inspect(|way| oauth2["clientAuth"] = (*way).into());
        oauth2
    };
    let runner = |scope: &str, name: &str| json!({"apiUrl": GITHUB, scope: name});
    let by_token = |scope, name| json!({"credentialsSecret": "github", "githubRunner": runner(scope, name)});
    let by_app = json!({
        "credentialsSecret": "github-app", "githubRunner": runner("organization", "acme"),
        "secret": {"create": false, "expiresAtAnnotation": "meows.cybozu.com/expires-at"},
    });
    let app = json!({
        "credentialsSecret": "github-app", "refreshBefore": "20m",
        "githubApp": {"apiUrl": GITHUB, "owner": "acme", "repositories": ["widgets"], "permissions": {"contents": "read"}},
        "secret": {"format": "BasicAuth", "labels": {"a": "b"}, "annotations": {"c": "d"}, "extraData": {"type": "git"}},
    });
    let in_body = json!({"credentialsSecret": "client", "oauth2": oauth2(Some("Body")), "secret": {"key": "bearer"}});
    [
        ("runner-of-repository", "runnertoken", by_token("repository", "acme/widgets")),
        ("runner-of-enterprise", "runnertoken", by_token("enterprise", "acme-corp")),
        (ADOPTED, "runnertoken", by_app),
        ("app", "password", app),
        ("oauth2", "token", json!({"credentialsSecret": "client", "oauth2": oauth2(None)})),
        ("oauth2-in-body", "bearer", in_body),
    ]
}

fn proxy(github: String, token_url: String) -> Server {
    Server::http(Router::new().fallback(async move |head: Parts, body: Bytes| {
        let url = if head.uri == OAUTH2 { token_url } else { format!("{github}{}", head.uri.path()) };
        let reply = pki::client("").request(head.method, url).headers(head.headers).body(body).send().await.unwrap();
        (reply.status(), reply.headers().clone(), reply.bytes().await.unwrap())
    }))
}

impl Everything {
    async fn give_credentials(&self, stage: &Stage) {
        for secret in self.github.credentials(&stage.namespace) {
            stage.api.apply(&secret).await;
        }
        stage.api.apply(&api::secret(&stage.namespace, "client", &CLIENT)).await;
    }

    /// Waits until a Secret holds a token that its issuer accepts, other than `old`.
    async fn renewed(&self, stage: &Stage, name: &str, key: &str, old: Option<String>) {
        eventually(&format!("a new, valid token in Secret {name}"), async || {
            let token = stage.api.get("Secret", &stage.namespace, name).await?.value(key)?;
            let is_valid =
                self.github.valid(&token).is_some() || self.oauth2.introspect(&token).await["active"] == true;
            (is_valid && Some(token) != old).then_some(())
        })
        .await;
    }
}

impl Case for Everything {
    const CONTROLLER: &str = "token-refresher";
    const KIND: Option<&str> = Some(KIND);

    async fn surround(stage: &Stage) -> Self {
        let github = GitHub::start(stage);
        github.state().skew = stage.shift();
        let oauth2 = stage.keep(AuthorizationServer::start(CLIENT[0].1, CLIENT[1].1, 3600).await);
        Self { proxy: stage.keep(proxy(github.url.clone(), oauth2.token_url.clone())), github, oauth2 }
    }

    fn installations(&self, _: &Stage) -> Vec<Installation> {
        let proxy = self.proxy.url.clone();
        let installation = Installation::new("tokens", json!({"allowEndpoints": [GITHUB, OAUTH2]}));
        vec![installation.adjusted(move |launch| launch.env("HTTP_PROXY", &proxy))]
    }

    async fn create(&self, stage: &Stage) {
        self.give_credentials(stage).await;
        stage.api.create(&api::secret(&stage.namespace, ADOPTED, &[("theirs", "kept")])).await;
        for (name, _, spec) in tokens() {
            let metadata = json!({"namespace": stage.namespace, "name": name});
            stage.api.apply(&json!({"kind": KIND, "metadata": metadata, "spec": spec})).await;
        }
    }

    async fn in_place(&self, stage: &Stage) {
        for (name, ..) in tokens() {
            stage.api.wait_ready(KIND, &stage.namespace, name).await;
        }
    }

    fn calls(&self) -> usize {
        self.github.calls().len() + self.oauth2.grants().len()
    }

    async fn works(&self, stage: &Stage) {
        let (api, ns) = (&stage.api, &stage.namespace);
        // The double of this run knows no recorded credential.
        self.give_credentials(stage).await;
        stage.settle().await;
        for (name, key, _) in tokens() {
            let old = api.get("Secret", ns, name).await.unwrap().value(key);
            stage.refresh(KIND, ns, name).await;
            self.renewed(stage, name, key, old).await;
            if name == ADOPTED {
                api.patch("Secret", ns, name, &json!({"data": {key: api::encode("damaged")}})).await;
            } else {
                api.delete("Secret", ns, name).await;
            }
            self.renewed(stage, name, key, None).await;

            api.delete(KIND, ns, name).await;
            api.wait_gone(KIND, ns, name).await;
            let left = api.get("Secret", ns, name).await.map(|secret| Vec::from_iter(secret.data().into_keys()));
            assert_eq!(left, (name == ADOPTED).then(|| vec!["theirs".to_owned()]), "of Secret {name}");
        }
    }
}
