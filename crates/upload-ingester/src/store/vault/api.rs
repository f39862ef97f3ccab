//! One call to Vault, and what its refusals mean.
//!
//! Vault's messages can quote the request. They are searched for known phrases and never passed on.
//! A redirect is not followed, since the token would go with it.

use common::endpoint::Endpoint;
use common::http::{Http, Reply};
use common::{Problem, Remedy};
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde::Deserialize;

const WRONG_MOUNT: &str = crate::store::Refusal::WrongMount.word();

/// A Vault server, and the namespace in it.
pub struct Api {
    pub http: Http,
    pub host: Endpoint,
    pub namespace: Option<String>,
}

impl Api {
    /// Calls `/v1/<path>`, with a JSON body if one is given. A `?` in the last segment starts a query.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        token: Option<&HeaderValue>,
        body: Option<&str>,
    ) -> Result<Reply, Problem> {
        let versioned = path.rsplit_once('?').filter(|(_, query)| !query.contains('/'));
        let mut url = self.host.join(["v1"].into_iter().chain(versioned.map_or(path, |(path, _)| path).split('/')));
        url.set_query(versioned.map(|(_, query)| query));
        let mut request = self.http.request(method, url).header("X-Vault-Request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        if let Some(token) = token {
            request = request.header("X-Vault-Token", token);
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_owned());
        }
        self.http.send("vault", request).await
    }
}

/// The messages of an error reply, or `None` if it does not have the shape of Vault's.
pub fn errors(reply: &Reply) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Body {
        errors: Vec<String>,
    }
    reply.json::<Body>().ok().map(|body| body.errors)
}

/// Whether one of an error reply's messages holds `phrase`.
pub fn says(reply: &Reply, phrase: &str) -> bool {
    !reply.status.is_success() && errors(reply).iter().flatten().any(|message| message.contains(phrase))
}

/// What an unwanted reply means. `attempt` follows "cannot".
pub fn refusal(attempt: &str, reply: &Reply) -> Problem {
    let status = reply.status.as_u16();
    let (reason, meaning) = match status {
        300..400 => ("RedirectRefused", "point --vault-host at the active node, or let standbys forward requests"),
        400 if says(reply, "Upgrading from non-versioned") => ("Unavailable", "the engine is still starting; wait"),
        401 | 403 => ("Forbidden", "check the token's policy, --vault-data-path-prefix and --vault-namespace"),
        404 | 405 => (WRONG_MOUNT, "check --vault-host, --vault-namespace and --vault-data-path-prefix"),
        412 => ("Unavailable", "this node lags behind; if it lasts, point --vault-host at the active one"),
        429 => ("RateLimited", "if it lasts, raise Vault's quota"),
        503 if says(reply, "sealed") => ("Sealed", "it is sealed, so unseal it"),
        500.. => ("Unavailable", "check its health and its log"),
        400.. => ("Refused", "its audit log has the message"),
        _ => ("BadReply", "that is not Vault's usual reply, so check --vault-host and any proxy"),
    };
    let remedy = if reply.status.is_success() { Remedy::Retry } else { reply.remedy() };
    Problem::new(reason, format!("cannot {attempt}: Vault answered {status}; {meaning}"), remedy)
}

#[cfg(test)]
pub mod tests {
    use std::time::Duration;

    use super::*;

    pub fn reply(status: u16, body: &str) -> Reply {
        Reply { status: status.try_into().unwrap(), headers: Default::default(), body: body.into() }
    }

    #[test]
    fn a_refusal_is_classed_and_never_quoted() {
        for (status, reason) in [
            (200, "BadReply"),
            (307, "RedirectRefused"),
            (400, "Refused"),
            (403, "Forbidden"),
            (404, WRONG_MOUNT),
            (412, "Unavailable"),
            (429, "RateLimited"),
            (500, "Unavailable"),
            (503, "Sealed"),
        ] {
            let problem = refusal("read a", &reply(status, r#"{"errors":["hunter2 is sealed"]}"#));
            assert_eq!((problem.reason, problem.remedy), (reason, Remedy::Retry));
            assert!(!problem.message.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_quotas_wait_is_obeyed() {
        let mut limited = reply(429, "");
        limited.headers.insert("retry-after", HeaderValue::from(9));
        assert_eq!(refusal("read a", &limited).remedy, Remedy::RetryAfter(Duration::from_secs(9)));
    }
}
