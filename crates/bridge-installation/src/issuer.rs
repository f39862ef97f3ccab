//! The two calls to the service. Of a reply, only its status and a position reach a message.

use common::http::{Http, Reply, secret_header};
use common::{Problem, Process, endpoint};
use k8s_openapi::jiff::Timestamp;
use reqwest::{Method, header};
use url::Url;

use crate::args::Args;
use crate::identity::Identity;
use crate::state::{Call, Pending};

/// How a call ended.
pub enum Answer {
    /// A new token, with the seconds that it has left by the service's clock.
    Granted { identity: Identity, life: Option<i64> },
    /// A final answer without a token. The service would replay it, so the key is spent.
    Denied(Problem),
    /// Likewise, but a 401 to a refresh: the installation may have been revoked.
    Refused(Problem),
    /// The call may or may not have taken effect, so the key has to be used again.
    Unknown(Problem),
}

pub struct Issuer {
    http: Http,
    register: Url,
    refresh: Url,
}

impl Issuer {
    pub fn new(process: &Process, args: &Args) -> anyhow::Result<Self> {
        let url = |path: &str| args.api_url.join(path.split('/'));
        let http = Http::new(process, &args.outbound)?;
        Ok(Self { http, register: url(&args.register_path), refresh: url(&args.refresh_path) })
    }

    /// Makes the pending call. A refresh presents the token of `held`.
    pub async fn call(&self, pending: &Pending, held: Option<&Identity>) -> Answer {
        let refreshed = held.filter(|_| pending.call == Call::Refresh);
        let url = if refreshed.is_some() { &self.refresh } else { &self.register };
        let mut request = self
            .http
            .request(Method::POST, url.clone())
            .header(header::ACCEPT, "application/json")
            // Some load balancers refuse a POST that does not state its length.
            .header(header::CONTENT_LENGTH, 0)
            .header("Idempotency-Key", &pending.idempotency_key);
        if let Some(bearer) = refreshed.and_then(|held| secret_header(&format!("Bearer {}", held.token.secret))) {
            request = request.header(header::AUTHORIZATION, bearer);
        }
        match self.http.send("bridge", request).await {
            Ok(reply) => judge(&reply, url, refreshed, Timestamp::now()),
            Err(problem) => Answer::Unknown(problem),
        }
    }
}

fn judge(reply: &Reply, url: &Url, refreshed: Option<&Identity>, now: Timestamp) -> Answer {
    let (attempt, flag) = match refreshed {
        Some(_) => ("refresh the token", "--refresh-path"),
        None => ("register", "--register-path"),
    };
    let problem = |reason, rest: &str| {
        let message = format!("cannot {attempt}: {} answered {}{rest}", endpoint::shown(url), reply.status.as_u16());
        Problem::new(reason, message, reply.remedy())
    };
    let check = format!("check --api-url, {flag} and any proxy");
    match reply.status.as_u16() {
        200..=299 => granted(reply, refreshed, now)
            .unwrap_or_else(|what| Answer::Denied(problem("BadReply", &format!(" with {what}; {check}")))),
        300..=399 => Answer::Unknown(problem("RedirectRefused", "; give the final URL as --api-url")),
        401 if refreshed.is_some() => {
            let rest = format!("; {check}, or put a working identity into bridge-token before --revoked-after passes");
            Answer::Refused(problem("TokenRefused", &rest))
        }
        // This is how a service says that another replica's call with this key is still under way.
        409 => Answer::Unknown(problem("Unavailable", "; if this lasts, ask the service's operator")),
        429 => Answer::Denied(problem("RateLimited", "; the controller waits for as long as it is asked to")),
        400..=499 => Answer::Denied(problem("Rejected", &format!("; {check}"))),
        _ => Answer::Unknown(problem("Unavailable", "; check the service's health")),
    }
}

fn granted(reply: &Reply, refreshed: Option<&Identity>, now: Timestamp) -> Result<Answer, String> {
    let identity = match refreshed {
        Some(held) => Identity { id: held.id.clone(), token: reply.json()? },
        None => reply.json()?,
    };
    let identity = identity.checked()?;
    let life = identity.expiry().map(|expiry| expiry.as_second() - reply.date().unwrap_or(now).as_second());
    if identity.token.id.trim().is_empty() {
        Err("a token that has no id".to_owned())
    } else if life.is_some_and(|life| life <= 0) {
        Err("a token that has already expired".to_owned())
    } else {
        Ok(Answer::Granted { identity, life })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use common::Remedy;

    use super::*;
    use crate::identity::tests::identity;

    const TOKEN: &str = r#"{"id":"b","expires_at":"1970-01-01T01:00:00Z","secret":"hunter2","more":1}"#;

    /// The answer to a refresh, a year after the time that the reply's `Date` gives.
    fn answer(status: u16, body: &str) -> Answer {
        let headers = [(header::DATE, "Thu, 01 Jan 1970 00:10:00 GMT"), (header::RETRY_AFTER, "7")];
        let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
        let reply = Reply { status: status.try_into().unwrap(), headers, body: body.into() };
        let now = Timestamp::from_second(365 * 86400).unwrap();
        judge(&reply, &"https://bridge.example/r".parse().unwrap(), Some(&identity("one", "old", 9)), now)
    }

    #[test]
    fn a_refresh_keeps_the_id_and_measures_life_by_the_services_clock() {
        let Answer::Granted { identity, life } = answer(201, TOKEN) else { panic!("no token") };
        assert_eq!((&*identity.id, &*identity.token.secret, life), ("one", "hunter2", Some(3000)));
    }

    #[test]
    fn a_success_without_a_usable_token_is_an_error_that_quotes_nothing() {
        for (body, cause) in [
            (TOKEN.replace("\"b\"", "\"\""), "has no id"),
            (TOKEN.replace("hunter2", ""), "empty id or secret"),
            (TOKEN.replace("secret", "other"), "missing field"),
            (TOKEN.replace("T01:00", "T00:10"), "already expired"),
            (TOKEN.replace("hunter2", &"hunter2".repeat(3000)), "16 KiB"),
            ("<html>hunter2".to_owned(), "HTML page"),
            ("[".repeat(100_000), "line 1"),
        ] {
            let Answer::Denied(problem) = answer(200, &body) else { panic!("accepted: {cause}") };
            assert!(problem.message.contains(cause) && !problem.message.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn only_a_final_answer_spends_the_key() {
        for (status, reason, spent) in [
            (307, "RedirectRefused", false),
            (401, "TokenRefused", true),
            (404, "Rejected", true),
            (409, "Unavailable", false),
            (429, "RateLimited", true),
            (503, "Unavailable", false),
        ] {
            let (problem, was_spent) = match answer(status, TOKEN) {
                Answer::Granted { .. } => panic!("{status} gave a token"),
                Answer::Denied(problem) | Answer::Refused(problem) => (problem, true),
                Answer::Unknown(problem) => (problem, false),
            };
            assert_eq!((problem.reason, was_spent), (reason, spent));
            assert_eq!(problem.remedy, Remedy::RetryAfter(Duration::from_secs(7)));
        }
    }
}
