//! token-refresher's part of the demo.

use serde_json::{Value, json};

use super::{heading, repair, say};
use crate::doubles::github::GitHub;
use crate::{Object, World, api};

pub async fn run(world: &World) {
    heading("token-refresher", "keeps short-lived tokens fresh in Secrets (GitHub is a double)");
    let (api, ns) = (&world.api, &world.namespace);
    let github = GitHub::start(world);
    world.start("token-refresher", json!({"allowEndpoints": [github.url]})).await;
    for secret in github.credentials(ns) {
        api.apply(&secret).await;
    }
    say(format_args!("the Secrets {ns}/github and {ns}/github-app hold credentials for apiUrl {}", github.url));
    let holds_token = |key| {
        let github = github.clone();
        move |secret: &Value| secret.value(key).is_some_and(|token| github.valid(&token).is_some())
    };
    for (file, key) in [("runner.yaml", "runnertoken"), ("flux.yaml", "password"), ("argocd.yaml", "password")] {
        let name = api.apply(&github.example(ns, file)).await.name().to_owned();
        let status = api.wait_ready("ManagedToken", ns, &name).await["status"].take();
        let [secret, expiry, refresh] = ["/secretName", "/expiresAt", "/nextRefreshAt"].map(|field| status.text(field));
        api.wait("Secret", ns, secret, holds_token(key)).await;
        say(format_args!("{file}: Secret {secret} holds a token until {expiry}, to be refreshed at {refresh}"));
    }
    repair("deleted Secret runner-token; it was back with a valid token", async {
        api.delete("Secret", ns, "runner-token").await;
        api.wait("Secret", ns, "runner-token", holds_token("runnertoken")).await;
    })
    .await;
    repair("overwrote its token; it was valid again", async {
        api.patch("Secret", ns, "runner-token", &json!({"data": {"runnertoken": api::encode("rubbish")}})).await;
        api.wait("Secret", ns, "runner-token", holds_token("runnertoken")).await;
    })
    .await;
}
