//! Getting a Vault token and keeping it alive.
//!
//! Credentials are read anew for each login, so a rotated one needs no restart. One login runs at a
//! time, and those who waited for it share its result.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::http::{Reply, secret_header};
use common::{Key, Problem, Remedy, secret, text};
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout_at};

use super::api::{self, Api};

const LOGIN_FAILED: &str = "LoginFailed";
const MAX_CREDENTIAL: u64 = 64 * 1024;
/// How long a failed login answers for the next ones.
const PAUSE: Duration = Duration::from_secs(1);
/// Vault locks an AppRole out after five failures that are under 15 minutes apart. That would also
/// shut out the corrected secret ID, and everybody else who uses the role.
const LOCKOUT_PAUSE: Duration = Duration::from_secs(16 * 60);
/// A denied token younger than this is kept, or a missing policy would cost a login for each call.
const YOUNG: Duration = Duration::from_secs(10);
const RENEWAL_RETRY: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// How to log in.
pub enum Method {
    AppRole { mount: String, secret: Key },
    Kubernetes { mount: String, role: String, file: PathBuf },
    TokenFile(PathBuf),
}

/// The source of tokens.
pub struct Login {
    method: Method,
    cluster: kube::Client,
    state: Mutex<State>,
    replaced: Notify,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    failure: Option<Failure>,
}

struct Session {
    token: HeaderValue,
    since: Instant,
    /// The lease that the login gave, in seconds. A renewal that gives less has met the maximum.
    lease: u32,
    renew_at: Option<Instant>,
}

struct Failure {
    request: String,
    problem: Problem,
    until: Instant,
}

#[derive(Deserialize)]
struct Granted {
    auth: Auth,
}

#[derive(Deserialize)]
struct Auth {
    client_token: String,
    lease_duration: u32,
}

impl Login {
    pub fn new(method: Method, cluster: kube::Client) -> Self {
        Self { method, cluster, state: Mutex::default(), replaced: Notify::new() }
    }

    /// The token to send.
    pub async fn token(&self, api: &Api) -> Result<HeaderValue, Problem> {
        let mut state = self.state.lock().await;
        match &state.session {
            Some(session) if !matches!(self.method, Method::TokenFile(_)) => Ok(session.token.clone()),
            _ => self.log_in(api, &mut state).await,
        }
    }

    /// Another token to try after `denied` got `reply`, if one could do better.
    pub async fn replace(
        &self,
        api: &Api,
        denied: &HeaderValue,
        reply: &Reply,
    ) -> Result<Option<HeaderValue>, Problem> {
        let mut state = self.state.lock().await;
        let token = match &state.session {
            Some(session) if session.token != denied => session.token.clone(),
            Some(session) if session.since.elapsed() < YOUNG && !api::says(reply, "invalid token") => return Ok(None),
            _ => self.log_in(api, &mut state).await?,
        };
        Ok(Some(token).filter(|token| token != denied))
    }

    /// Logs in, so that a mistake shows before the first upload, and renews at half of each lease.
    pub async fn keep_alive(&self, api: &Api) -> Infallible {
        let mut reported = None;
        loop {
            let problem = self.renew_if_due(api).await.err();
            if let Some(problem) = problem.as_ref().filter(|&new| !new.is_stale() && Some(new) != reported.as_ref()) {
                tracing::warn!(reason = problem.reason, "{problem}");
            }
            let now = Instant::now();
            let earliest = now + if problem.is_some() { RENEWAL_RETRY } else { Duration::ZERO };
            let due = self.state.lock().await.session.as_ref().and_then(|session| session.renew_at);
            let wake = due.unwrap_or(now + CHECK_INTERVAL).clamp(earliest, now + CHECK_INTERVAL);
            reported = problem;
            // Either end of the wait leads to the same look at the session.
            let _ = timeout_at(wake, self.replaced.notified()).await;
        }
    }

    async fn renew_if_due(&self, api: &Api) -> Result<(), Problem> {
        self.token(api).await?;
        let mut state = self.state.lock().await;
        let now = Instant::now();
        let Some(session) = state.session.as_mut().filter(|session| session.renew_at.is_some_and(|at| at <= now))
        else {
            return Ok(());
        };
        let reply = api.call(reqwest::Method::POST, "auth/token/renew-self", Some(&session.token), Some("{}")).await?;
        match reply.json::<Granted>() {
            Ok(Granted { auth }) if reply.status.is_success() => {
                session.renew_at = halfway(now, auth.lease_duration);
                if auth.lease_duration >= session.lease {
                    return Ok(());
                }
            }
            // The token cannot be renewed. One from a file is then left to whoever writes the file.
            _ if matches!(reply.status.as_u16(), 400 | 403) => session.renew_at = None,
            _ => return Err(api::refusal("renew the Vault token", &reply)),
        }
        self.log_in(api, &mut state).await.map(drop)
    }

    /// A failure leaves the last token in place, since it may still have some life.
    async fn log_in(&self, api: &Api, state: &mut State) -> Result<HeaderValue, Problem> {
        let (mount, request) = match &self.method {
            Method::TokenFile(file) => return self.adopt(file, state).await,
            Method::Kubernetes { mount, role, file } => (mount, json!({"role": role, "jwt": read(file).await?})),
            Method::AppRole { mount, secret } => (mount, self.approle(secret).await?),
        };
        let (request, now) = (request.to_string(), Instant::now());
        if let Some(failure) = state.failure.as_ref().filter(|last| last.request == request && now < last.until) {
            return Err(failure.problem.clone());
        }
        let path = format!("auth/{mount}/login");
        let reply = api.call(reqwest::Method::POST, &path, None, Some(&request)).await;
        let counts_towards_lockout = reply.as_ref().is_ok_and(|reply| api::says(reply, "invalid role or secret ID"));
        match reply.and_then(|reply| self.session(&path, &reply, now)) {
            Ok(session) => {
                tracing::info!(path, lease_seconds = session.lease, "logged in to Vault");
                Ok(self.begin(state, session))
            }
            Err(problem) if problem.is_stale() => Err(problem),
            Err(problem) => {
                let pause = match problem.remedy {
                    _ if counts_towards_lockout => LOCKOUT_PAUSE,
                    Remedy::RetryAfter(asked) => asked,
                    _ => PAUSE,
                };
                state.failure = Some(Failure { request, problem: problem.clone(), until: Instant::now() + pause });
                Err(problem)
            }
        }
    }

    fn session(&self, path: &str, reply: &Reply, since: Instant) -> Result<Session, Problem> {
        let attempt = format!("log in to Vault at {path}");
        let status = reply.status.as_u16();
        if matches!(status, 400 | 401 | 403 | 404) {
            let credential = match &self.method {
                Method::AppRole { secret, .. } => format!("role_id and secret_id in Secret {secret}"),
                _ => "that --vault-k8s-role admits this ServiceAccount and its token's audience".to_owned(),
            };
            let fix = format!("check {credential}, --vault-auth-mount and --vault-namespace");
            return Err(Problem::retry(LOGIN_FAILED, format!("cannot {attempt}: Vault answered {status}; {fix}")));
        }
        let granted =
            reply.json::<Granted>().ok().filter(|_| reply.status.is_success()).and_then(|Granted { auth }| {
                let token = secret_header(&auth.client_token).filter(|token| !token.is_empty())?;
                Some(Session {
                    token,
                    since,
                    lease: auth.lease_duration,
                    renew_at: halfway(since, auth.lease_duration),
                })
            });
        granted.ok_or_else(|| api::refusal(&attempt, reply))
    }

    /// Takes the token that a file holds now. Renewing a new one at once reveals its lease.
    async fn adopt(&self, file: &Path, state: &mut State) -> Result<HeaderValue, Problem> {
        let token = secret_header(&read(file).await?).ok_or_else(|| {
            let message = format!("{} holds more than a Vault token; put the bare token in it", file.display());
            Problem::retry(LOGIN_FAILED, message)
        })?;
        if state.session.as_ref().is_some_and(|session| session.token == token) {
            return Ok(token);
        }
        let since = Instant::now();
        Ok(self.begin(state, Session { token, since, lease: 0, renew_at: Some(since) }))
    }

    fn begin(&self, state: &mut State, session: Session) -> HeaderValue {
        let token = session.token.clone();
        *state = State { session: Some(session), failure: None };
        self.replaced.notify_one();
        token
    }

    async fn approle(&self, key: &Key) -> Result<serde_json::Value, Problem> {
        let unusable = |cause: &str| Problem::retry(LOGIN_FAILED, format!("cannot log in to Vault: {cause}"));
        let secret = secret::get(&self.cluster, key).await?.ok_or_else(|| {
            unusable(&format!("Secret {key} does not exist; create it with the keys role_id and secret_id"))
        })?;
        let field = |name| {
            credential(secret::value(&secret, name).unwrap_or_default())
                .map_err(|cause| unusable(&format!("the key {name} of Secret {key} {cause}")))
        };
        Ok(json!({"role_id": field("role_id")?, "secret_id": field("secret_id")?}))
    }
}

/// When to renew. A lease of zero has no end.
fn halfway(start: Instant, lease: u32) -> Option<Instant> {
    (lease > 0).then(|| start + Duration::from_secs(lease.into()) / 2)
}

async fn read(file: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(file).await?.take(MAX_CREDENTIAL + 1).read_to_end(&mut bytes).await };
    let value = match read.await {
        Ok(_) => credential(&bytes).map_err(str::to_owned),
        Err(error) => Err(format!("cannot be read ({}); mount it, or correct the flag", error.kind())),
    };
    value.map_err(|cause| Problem::retry(LOGIN_FAILED, format!("cannot log in to Vault: {} {cause}", file.display())))
}

/// The error completes a sentence that begins with the name of the file or key.
fn credential(bytes: &[u8]) -> Result<String, &'static str> {
    if bytes.len() as u64 > MAX_CREDENTIAL {
        return Err("is over 64 KiB; put only the credential in it");
    }
    Some(text::trimmed(bytes)?).filter(|value| !value.is_empty()).ok_or("is missing or empty; put the credential in it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_trimmed_and_bounded() {
        assert_eq!(credential(b"\xef\xbb\xbfhvs.a\r\n").as_deref(), Ok("hvs.a"));
        for bad in [&b" \n"[..], b"\xff", &[b'a'; MAX_CREDENTIAL as usize + 1]] {
            assert!(credential(bad).is_err());
        }
    }

    #[test]
    fn a_token_without_an_end_is_not_renewed() {
        let now = Instant::now();
        assert_eq!((halfway(now, 0), halfway(now, 60)), (None, Some(now + Duration::from_secs(30))));
    }
}
