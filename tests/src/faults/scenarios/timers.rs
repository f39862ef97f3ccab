//! Work that a clock starts: no event brings a pass back if a fault loses it.

use serde_json::{Value, json};

use crate::doubles::ecr::{Ecr, KEY_ID};
use crate::doubles::github::GitHub;
use crate::faults::{Scenario, Trial};
use crate::{Object, api, eventually, until};

/// The life of the first token, in seconds. Later ones outlast the run.
const SHORT: i64 = 8;
const LONG: i64 = 3600;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("token-refresher", "timed refresh", |trial| Box::pin(timed_refresh(trial))),
        Scenario::new("pullsecret-merger", "ECR renewal", |trial| Box::pin(ecr_renewal(trial))),
    ]
}

async fn timed_refresh(trial: &Trial) -> Value {
    let (api, ns, github) = (&trial.api, &trial.namespace, GitHub::start(trial));
    let url = trial.proxy("github", &github.url);
    github.state().lifetime = SHORT;
    api.create(&github.credentials(ns)[0]).await;
    let release = trial.install("token-refresher", json!({"allowEndpoints": [url]})).await;
    let spec = json!({"credentialsSecret": "github", "githubRunner": {"organization": "acme", "apiUrl": url}});
    api.create(&json!({"kind": "ManagedToken", "metadata": {"namespace": ns, "name": "runners"}, "spec": spec})).await;
    trial.run(&release).await;
    until("the first token", async || github.issued() > 0).await;
    github.state().lifetime = LONG;

    eventually("a token of a long life, and its expiry in the status", async || {
        // Until one has been issued, there is no need to ask the API server.
        github.state().issued.iter().find(|token| is_long(token.expires))?;
        let token = github.valid(&api.get("Secret", ns, "runners").await?.value("runnertoken")?)?;
        let status = api.get("ManagedToken", ns, "runners").await?["status"].take();
        (is_long(token.expires) && status["expiresAt"] == token.expires.to_string()).then_some(())
    })
    .await;
    json!({"no storm of tokens": github.issued() <= 4})
}

async fn ecr_renewal(trial: &Trial) -> Value {
    let (api, ns, system, ecr) = (&trial.api, &trial.namespace, &trial.system, Ecr::start(trial, None));
    ecr.set_life(SHORT);
    let key = trial.marker();
    let login = [("accessKeyID", KEY_ID), ("secretKey", &key), ("region", "eu-west-1"), ("accountID", "210987654321")];
    let mut login = api::secret(system, "ecr", &login);
    login["type"] = "banzaicloud.io/aws-ecr-login-config".into();
    api.create(&login).await;
    let values = json!({
        "sourceSecrets": [format!("{system}/ecr")], "targetSecret": format!("{ns}/pull"),
        "extraEnv": [{"name": "AWS_ENDPOINT_URL", "value": trial.proxy("ecr", &ecr.server.url)}],
    });
    trial.run(&trial.install("pullsecret-merger", values).await).await;
    until("the first token", async || !ecr.tokens().is_empty()).await;
    ecr.set_life(LONG);

    eventually("a token of a long life in the copy", async || {
        let token = ecr.tokens().pop().filter(|token| is_long(token.expires))?;
        api.get("Secret", ns, "pull").await?.value(".dockerconfigjson")?.contains(&token.password).then_some(())
    })
    .await;
    json!({"no storm of tokens": ecr.tokens().len() <= 4})
}

fn is_long(expiry: jiff::Timestamp) -> bool {
    expiry.as_second() - jiff::Timestamp::now().as_second() > LONG / 2
}
