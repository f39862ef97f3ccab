//! What GitHub's two kinds of token share: the calls of an App, and the check of names.

mod answer;
pub mod app;
mod jwt;
pub mod runner;

use common::endpoint::Endpoint;
use common::{Problem, text};
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use self::answer::{Answer, Attempt};
use super::{Issuers, Learned};
use crate::api::invalid;
use crate::credentials::{self, Credential};
use crate::schedule::{self, Millis};

/// The default URL, and the default allow-list.
pub const GITHUB_API: &str = "https://api.github.com";
const SERVICE: &str = "github";
/// A JWT has a minute's room on either side, so a smaller skew is not why one was refused.
const HARMLESS_SKEW: Millis = 30_000;

fn api(issuer: &str, url: Option<&str>) -> Result<Endpoint, Problem> {
    url.unwrap_or(GITHUB_API).parse().map_err(|cause| invalid(format!("{issuer}.apiUrl: {cause}")))
}

/// Lets through only what stays one segment of a path.
fn name<'a>(field: &str, name: &'a str) -> Result<&'a str, Problem> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if plain && !matches!(name, "" | "." | "..") {
        return Ok(name);
    }
    Err(invalid(format!("{field}: {} is no name on GitHub; use letters, digits, '-', '_' and '.'", text::quoted(name))))
}

/// The calls for one token.
struct GitHub<'a> {
    issuers: &'a Issuers,
    api: &'a Endpoint,
    credential: &'a Credential,
    learned: &'a mut Learned,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

impl<'a> GitHub<'a> {
    /// Asks the installation on `account` for a token. Its id is looked up at `places` if need be.
    async fn mint(&mut self, places: &[Url], account: &str, reach: &Value) -> Result<Answer, Problem> {
        if let Some(id) = self.credential.installation.or(self.learned.installation) {
            let answer = self.mint_at(id, reach).await?;
            // An App that was installed anew has another id.
            if answer.status() != 404 || self.credential.installation.is_some() {
                return Ok(answer);
            }
            self.learned.installation = None;
        }
        let id = self.look_up(places, account).await?;
        self.learned.installation = Some(id);
        self.mint_at(id, reach).await
    }

    async fn mint_at(&mut self, installation: u64, reach: &Value) -> Result<Answer, Problem> {
        let url = self.api.join(["app", "installations", &installation.to_string(), "access_tokens"]);
        self.call_as(|github| github.request(Method::POST, &url).json(reach)).await
    }

    async fn look_up(&mut self, places: &[Url], account: &str) -> Result<u64, Problem> {
        for url in places {
            let answer = self.call_as(|github| github.request(Method::GET, url)).await?;
            if answer.status() != 404 {
                let attempt = self.attempt(format!("find the App on {account}"), "install it there".to_owned());
                return answer.body(&attempt).map(|Installation { id }| id);
            }
        }
        let message = format!(
            "the App in Secret {} is not installed on {account} (404); install it there, or correct the name or apiUrl",
            self.credential.source
        );
        Err(Problem::retry("NotInstalled", message))
    }

    /// Calls as the App itself, and once more by GitHub's clock if that is why it was refused.
    async fn call_as(&mut self, request: impl Fn(&Self) -> RequestBuilder) -> Result<Answer, Problem> {
        let answer = self.call(request(self), &self.jwt()?).await?;
        let skew = answer.call.skew();
        if answer.status() != 401 || (skew - self.learned.skew).abs() < HARMLESS_SKEW {
            return Ok(answer);
        }
        self.learned.skew = skew;
        self.call(request(self), &self.jwt()?).await
    }

    fn jwt(&self) -> Result<String, Problem> {
        jwt::sign(&self.credential.id, &self.credential.secret, schedule::now() + self.learned.skew)
            .map_err(|cause| credentials::invalid(&self.credential.source, format!("holds a private key that {cause}")))
    }

    fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        let request = self.issuers.http.request(method, url.clone()).header(ACCEPT, "application/vnd.github+json");
        request.header("x-github-api-version", &self.issuers.github_api_version)
    }

    async fn call(&self, request: RequestBuilder, bearer: &str) -> Result<Answer, Problem> {
        let (reply, call) = self.issuers.send(SERVICE, request.bearer_auth(bearer)).await?;
        Ok(Answer { reply, call, bearer: bearer.to_owned() })
    }

    fn attempt(&self, action: String, fix: String) -> Attempt<'a> {
        Attempt { action, fix, credentials: &self.credential.source }
    }

    fn minting(&self, grant: &str) -> Attempt<'a> {
        let mut fix = format!("see that the App's installation is active and is granted {grant}");
        if self.credential.installation.is_some() {
            fix = format!("{fix}, or correct or remove the installation id in Secret {}", self.credential.source);
        }
        self.attempt("issue an installation token".to_owned(), fix)
    }
}
