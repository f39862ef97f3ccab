//! The OAuth2 client credentials grant: RFC 6749, sections 2.3.1, 4.4 and 5.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use common::http::Reply;
use common::{Problem, endpoint, text};
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde::Deserialize;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::pauses::RATE_LIMITED;
use super::{Issued, Issuer, Issuers, Issuing, Learned, bad_reply, checked};
use crate::api::{self, ClientAuth, OAuth2};
use crate::credentials::{Credential, Credentials};
use crate::schedule::{Call, Life};

const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);

struct Server<'a> {
    spec: &'a OAuth2,
    url: Url,
    assumed_lifetime: Duration,
}

pub fn issuer(spec: &OAuth2) -> Result<Box<dyn Issuer + '_>, Problem> {
    let url = endpoint::parse(&spec.token_url).map_err(|cause| api::invalid(format!("oauth2.tokenUrl: {cause}")))?;
    let assumed = api::duration("oauth2.assumedLifetime", spec.assumed_lifetime.as_deref())?;
    Ok(Box::new(Server { spec, url, assumed_lifetime: assumed.unwrap_or(ASSUMED_LIFETIME) }))
}

impl Issuer for Server<'_> {
    fn url(&self) -> Url {
        self.url.clone()
    }

    fn credential(&self, credentials: &Credentials) -> Result<Credential, Problem> {
        credentials.client()
    }

    fn issue<'a>(&'a self, issuers: &'a Issuers, client: &'a Credential, _: &'a mut Learned) -> Issuing<'a> {
        let scope = self.spec.scopes.as_deref().unwrap_or_default().join(" ");
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        form.extend(self.spec.parameters.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str())));
        let mut request = issuers.http.request(Method::POST, self.url()).header(ACCEPT, "application/json");
        match self.spec.client_auth.unwrap_or(ClientAuth::Basic) {
            ClientAuth::Basic => {
                request = request.basic_auth(form_encoded(&client.id), Some(form_encoded(&client.secret)))
            }
            ClientAuth::Body => form.extend([("client_id", client.id.as_str()), ("client_secret", &client.secret)]),
        }
        let request = request.form(&form);
        Box::pin(async move {
            let (reply, call) = issuers.send("oauth2", request).await?;
            read(&reply, call, self.assumed_lifetime, client)
        })
    }
}

/// A reply of either kind, since some servers send their errors with status 200.
#[derive(Default, Deserialize)]
struct Body {
    access_token: Option<String>,
    expires_in: Option<Value>,
    error: Option<String>,
    error_description: Option<String>,
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The token in a reply, which lives for `assumed` if the reply does not say.
fn read(reply: &Reply, call: Call, assumed: Duration, client: &Credential) -> Result<Issued, Problem> {
    let body = match reply.json::<Body>() {
        Ok(body) if reply.status.is_success() && (body.access_token.is_some() || body.error.is_none()) => body,
        Err(what) if reply.status.is_success() => return Err(bad_reply(&what)),
        body => return Err(refusal(reply, body, client)),
    };
    let token = checked(body.access_token.ok_or_else(|| bad_reply("no access_token"))?)?;
    let lifetime = body.expires_in.map_or(Some(assumed), |value| seconds(&value));
    Ok((token, Life::lasting(lifetime.ok_or_else(|| bad_reply("an expires_in that is no number"))?, call)?))
}

fn seconds(value: &Value) -> Option<Duration> {
    let seconds =
        value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|seconds| seconds.is_finite())?;
    Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}

fn refusal(reply: &Reply, body: Result<Body, String>, client: &Credential) -> Problem {
    let (id, secret) = (form_encoded(&client.id), form_encoded(&client.secret));
    let secrets = [&client.secret, &secret, &STANDARD.encode(format!("{id}:{secret}"))];
    let said = match &body {
        Ok(body) => [&body.error, &body.error_description]
            .into_iter()
            .flatten()
            .map(|message| format!(": {}", text::short_message(message, &secrets.map(String::as_str))))
            .collect(),
        Err(what) => format!(": {what}"),
    };
    let status = reply.status.as_u16();
    let (reason, fix) = match (status, body.unwrap_or_default().error.as_deref()) {
        (429, _) => (RATE_LIMITED, "wait".to_owned()),
        (500.., _) => ("IssuerUnavailable", "check the server's health".to_owned()),
        (401, _) | (_, Some("invalid_client")) => (
            "CredentialsRejected",
            format!("correct client-id and client-secret in Secret {}, or clientAuth", client.source),
        ),
        (403, _) | (_, Some("unauthorized_client" | "unsupported_grant_type" | "access_denied")) => {
            ("PermissionDenied", "allow this client the client_credentials grant".to_owned())
        }
        (_, Some(_)) => ("RequestRefused", "correct scopes and parameters, or grant them to the client".to_owned()),
        (_, None) => ("BadReply", "check that tokenUrl is the token endpoint".to_owned()),
    };
    Problem::new(reason, format!("the authorization server issued no token ({status}{said}); {fix}"), reply.remedy())
}

#[cfg(test)]
mod tests {
    use common::{Key, Remedy};
    use serde_json::json;

    use super::*;
    use crate::issuer::tests::{CALL, mangled, reply};

    /// The token's life in seconds.
    fn life(reply: &Reply) -> Result<i64, Problem> {
        let (source, id, secret) = (Key::new("ci", "client"), "app".to_owned(), "p@ss word".to_owned());
        let (_, life) =
            read(reply, CALL, Duration::from_secs(600), &Credential { source, id, secret, installation: None })?;
        Ok((life.expires - life.issued) / 1000)
    }

    #[test]
    fn expires_in_is_a_number_a_string_or_absent() {
        let with = |value| life(&reply(200, &[], json!({"access_token": "t", "expires_in": value})));
        for (value, expected) in [(json!(90), 90), (json!("90"), 90), (json!(90.5), 90), (Value::Null, 600)] {
            assert_eq!(with(value), Ok(expected));
        }
        assert_eq!(life(&reply(200, &[], json!({"access_token": "t", "more": []}))), Ok(600));
        assert_eq!(with(json!(1e300)), Ok(366 * 24 * 3600));
        for value in [json!(0), json!(-5)] {
            assert_eq!(with(value).unwrap_err().reason, "TokenExpired");
        }
        for value in [json!("soon"), json!("NaN"), json!(true), json!([90])] {
            assert_eq!(with(value).unwrap_err().reason, "BadReply");
        }
    }

    #[test]
    fn each_refusal_has_its_reason() {
        let error = |code: &str| json!({"error": code}).to_string();
        for (status, body, reason, part) in [
            (400, error("invalid_client"), "CredentialsRejected", "(400: invalid_client); correct client-id"),
            (200, error("invalid_client"), "CredentialsRejected", "Secret ci/client"),
            (400, error("unauthorized_client"), "PermissionDenied", "client_credentials grant"),
            (400, error("invalid_scope"), "RequestRefused", "correct scopes"),
            (502, "<html>".to_owned(), "IssuerUnavailable", "502: an HTML page"),
            (404, String::new(), "BadReply", "check that tokenUrl"),
            (200, "{}".to_owned(), "BadReply", "no access_token"),
            (200, "[".repeat(100_000), "BadReply", "line 1"),
            (429, String::new(), "RateLimited", "429"),
        ] {
            let problem = life(&reply(status, &[], body)).unwrap_err();
            assert!(problem.reason == reason && problem.message.contains(part), "{problem:?}");
        }
        let remedy = life(&reply(503, &[("retry-after", "7")], "")).unwrap_err().remedy;
        assert_eq!(remedy, Remedy::RetryAfter(Duration::from_secs(7)));
    }

    #[test]
    fn an_echo_of_the_secret_is_withheld_in_each_form_that_was_sent() {
        for echo in ["p@ss word", "p%40ss+word", &STANDARD.encode("app:p%40ss+word")] {
            let body = json!({"error": "invalid_client", "error_description": format!("got {echo}")});
            let message = life(&reply(401, &[], body)).unwrap_err().message;
            assert!(message.contains("invalid_client: (withheld"), "{message}");
        }
    }

    #[test]
    fn a_damaged_reply_gives_a_usable_life_or_a_problem_without_the_token() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(6), 0);
        for _ in 0..3000 {
            let body = mangled(r#"{"access_token":"MARKER","token_type":"Bearer","expires_in":3600}"#, &mut rng);
            match life(&reply([200, 400][rng.usize(..2)], &[], body)) {
                Ok(seconds) => assert!((3..=366 * 24 * 3600).contains(&seconds)),
                Err(problem) => {
                    refused += 1;
                    assert!(!problem.message.contains("MARK"), "{problem}");
                }
            }
        }
        assert!((1600..2900).contains(&refused), "{refused}");
    }
}
