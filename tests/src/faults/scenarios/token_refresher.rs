//! token-refresher: no fault may leave a Secret without a valid token, an orphan, or a wrong status.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::doubles::github::GitHub;
use crate::faults::{Scenario, Trial};
use crate::{Object, api, eventually};

const NAME: &str = "token-refresher";
const KIND: &str = "ManagedToken";
const TOKEN: &str = "runners";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(NAME, "issue, rename and delete", |trial| Box::pin(issue_rename_and_delete(trial))),
        Scenario::new(NAME, "takeover and release", |trial| Box::pin(takeover_and_release(trial))),
        Scenario::new(NAME, "recreated unseen", |trial| Box::pin(recreated_unseen(trial))),
        Scenario::new(NAME, "retain and succeed", |trial| Box::pin(retain_and_succeed(trial))),
    ]
}

struct Story<'a> {
    trial: &'a Trial,
    github: Arc<GitHub>,
    url: String,
}

impl<'a> Story<'a> {
    async fn start(trial: &'a Trial) -> Self {
        let github = GitHub::start(trial);
        let url = trial.proxy("github", &github.url);
        for secret in github.credentials(&trial.namespace) {
            trial.api.create(&secret).await;
        }
        trial.run(&trial.install(NAME, json!({"allowEndpoints": [url]})).await).await;
        Self { trial, github, url }
    }

    async fn apply(&self, credentials: &str, secret: Value) {
        let runner = json!({"organization": "acme", "apiUrl": self.url});
        let spec = json!({"credentialsSecret": credentials, "githubRunner": runner, "secret": secret});
        let metadata = json!({"namespace": self.trial.namespace, "name": TOKEN});
        self.trial.api.apply(&json!({"kind": KIND, "metadata": metadata, "spec": spec})).await;
    }

    /// Waits until the Secret holds a valid token and the status gives its true expiry. Returns the Secret.
    async fn served(&self, name: &str) -> Value {
        let (api, ns) = (&self.trial.api, &self.trial.namespace);
        eventually(&format!("a valid token in Secret {name}, and its expiry in the status"), async || {
            let (secret, object) = (api.get("Secret", ns, name).await?, api.get(KIND, ns, TOKEN).await?);
            let expiry = self.github.valid(&secret.value("runnertoken")?)?.expires.to_string();
            (object.condition("Ready")["status"] == "True" && object["status"]["expiresAt"] == expiry).then_some(secret)
        })
        .await
    }

    async fn delete(&self) {
        self.trial.api.delete(KIND, &self.trial.namespace, TOKEN).await;
        self.trial.api.wait_gone(KIND, &self.trial.namespace, TOKEN).await;
    }

    /// Fails on a storm. A token that is cut off on its way is lost: once to the fault, and perhaps
    /// again to a short Lease on a busy machine.
    fn check_issued(&self, needed: usize) {
        let issued = self.github.state().issued.iter().filter(|token| token.permissions.is_null()).count();
        assert!(issued <= needed + 2, "{issued} runner tokens were issued for {needed}");
    }
}

async fn issue_rename_and_delete(trial: &Trial) -> Value {
    let story = Story::start(trial).await;
    story.apply("github", json!({"name": "first"})).await;
    story.served("first").await;
    story.apply("github", json!({"name": "second"})).await;
    story.served("second").await;
    let old_one_stays = trial.api.get("Secret", &trial.namespace, "first").await.is_some();
    story.delete().await;
    story.check_issued(2);
    json!({"old one stays": old_one_stays})
}

async fn takeover_and_release(trial: &Trial) -> Value {
    let story = Story::start(trial).await;
    let left_by_meows = [("runnertoken", trial.marker()), ("theirs", "kept".to_owned())];
    trial.api.create(&api::secret(&trial.namespace, "pool", &left_by_meows)).await;
    let secret = json!({"name": "pool", "create": false, "expiresAtAnnotation": "meows.cybozu.com/expires-at"});
    story.apply("github-app", secret).await;
    let origin = story.served("pool").await["metadata"]["annotations"]["quintet.dev/origin"].take();
    story.delete().await;
    story.check_issued(1);
    let left = trial.api.get("Secret", &trial.namespace, "pool").await.unwrap_or_default();
    json!({"origin": origin, "theirs": left.value("theirs")})
}

async fn retain_and_succeed(trial: &Trial) -> Value {
    let (story, api, ns) = (Story::start(trial).await, &trial.api, &trial.namespace);
    story.apply("github", json!({})).await;
    story.served(TOKEN).await;
    api.patch(KIND, ns, TOKEN, &json!({"metadata": {"annotations": {"quintet.dev/retain": "true"}}})).await;
    story.delete().await;
    let kept = api.get("Secret", ns, TOKEN).await.and_then(|secret| story.github.valid(&secret.value("runnertoken")?));
    story.apply("github", json!({})).await;
    story.served(TOKEN).await;
    story.check_issued(2);
    json!({"a valid token was kept": kept.is_some()})
}

async fn recreated_unseen(trial: &Trial) -> Value {
    let (story, api, ns) = (Story::start(trial).await, &trial.api, &trial.namespace);
    story.apply("github", json!({})).await;
    story.served(TOKEN).await;
    // No event tells of this, and the ManagedToken itself does not change.
    let recreate = async {
        api.delete("Secret", ns, TOKEN).await;
        // A pass that was under way may have put it back already.
        let _ = api.try_create(&api::secret::<&str>(ns, TOKEN, &[])).await;
    };
    trial.unseen(recreate).await;
    story.served(TOKEN).await;
    // A list does not even mention a Secret that is simply gone.
    let vanish = async { api.delete("Secret", ns, TOKEN).await };
    trial.unseen(vanish).await;
    let keys = Vec::from_iter(story.served(TOKEN).await.data().into_keys());
    story.check_issued(3);
    json!({"keys": keys})
}
