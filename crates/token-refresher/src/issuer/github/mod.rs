//! GitHub's runner registration tokens and App installation tokens.

mod answer;
mod jwt;

use std::time::Duration;

use common::endpoint::{self, Endpoint};
use common::{Key, Problem};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, LOCATION};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use self::answer::{Answer, Attempt};
use super::{Issued, Issuers};
use crate::api::GithubApp;
use crate::credentials::{self, App, Login};
use crate::order::Scope;
use crate::schedule::{self, Millis};

const SERVICE: &str = "github";
/// A new installation token may be refused for some seconds, until all of GitHub knows it.
const REPLICATION_WAITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(2)];
/// A JWT has a minute's room on either side, so a smaller skew is not why one was refused.
const HARMLESS_SKEW: Millis = 30_000;

/// What earlier calls for one ManagedToken found out.
#[derive(Default)]
pub struct Learned {
    installation: Option<u64>,
    /// The id of a repository that has been renamed.
    repository: Option<u64>,
    /// How far GitHub's clock is ahead.
    skew: Millis,
}

/// The calls for one token.
pub struct GitHub<'a> {
    pub issuers: &'a Issuers,
    pub api: &'a Endpoint,
    pub credentials: &'a Key,
    pub learned: &'a mut Learned,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

impl<'a> GitHub<'a> {
    /// A token with which runners join `scope`.
    pub async fn runner_token(&mut self, scope: Scope<'_>, login: &Login) -> Result<Issued, Problem> {
        let (bearer, waits) = match login {
            Login::Token(token) => (token.clone(), &[][..]),
            Login::App(app) => (self.runner_admin_token(scope, app).await?, &REPLICATION_WAITS[..]),
        };
        let url = scope.registration_url(self.api);
        let mut waits = waits.iter();
        let answer = loop {
            let answer = self.call(self.request(Method::POST, &url).header(CONTENT_LENGTH, 0), &bearer).await?;
            match waits.next() {
                Some(&wait) if answer.status() == 401 => tokio::time::sleep(wait).await,
                _ => break answer,
            }
        };
        let needs = match scope {
            Scope::Repository(..) => "the permission administration: write, or an admin's scope repo",
            Scope::Organization(_) => "the permission organization_self_hosted_runners: write, or the scope admin:org",
            Scope::Enterprise(_) => "the scope manage_runners:enterprise",
        };
        let fix = format!("give the credentials in Secret {} {needs}", self.credentials);
        answer.token(&self.attempt(format!("issue a runner token for {scope}"), fix))
    }

    /// An installation token that reaches as far as `spec` says.
    pub async fn installation_token(&mut self, spec: &GithubApp, app: &App) -> Result<Issued, Problem> {
        let mut reach = serde_json::Map::new();
        reach.extend(spec.repositories.as_ref().map(|names| ("repositories".to_owned(), json!(names))));
        reach.extend(spec.permissions.as_ref().map(|levels| ("permissions".to_owned(), json!(levels))));
        let places = [["orgs", &spec.owner, "installation"], ["users", &spec.owner, "installation"]];
        let places = places.map(|path| self.api.join(path));
        let answer = self.mint(app, &places, &format!("account {}", spec.owner), &reach.into()).await?;
        answer.token(&self.minting(app, "these permissions and these repositories, by their present names"))
    }

    /// An installation token that can manage the runners of `scope`, with no other permission.
    async fn runner_admin_token(&mut self, scope: Scope<'_>, app: &App) -> Result<String, Problem> {
        let (permission, repository) = match scope {
            Scope::Repository(_, name) => ("administration", Some(name)),
            Scope::Organization(_) => ("organization_self_hosted_runners", None),
            Scope::Enterprise(_) => {
                let cause = "holds a GitHub App, which cannot register an enterprise's runners; \
                             put a classic personal access token under the key token";
                return Err(credentials::invalid(self.credentials, cause));
            }
        };
        let reach = |renamed: Option<u64>| match (renamed, repository) {
            (Some(id), _) => json!({"permissions": {permission: "write"}, "repository_ids": [id]}),
            (None, Some(name)) => json!({"permissions": {permission: "write"}, "repositories": [name]}),
            (None, None) => json!({"permissions": {permission: "write"}}),
        };
        let (places, name) = ([scope.url(self.api, &["installation"])], scope.to_string());
        let mut answer = self.mint(app, &places, &name, &reach(self.learned.repository)).await?;
        if answer.status() == 422 && repository.is_some() {
            // An old name works in a path, by a redirect, but not in this body. After a transfer the
            // installation is another one, too.
            (self.learned.repository, self.learned.installation) = (self.renamed(app, &places[0]).await?, None);
            if self.learned.repository.is_some() {
                answer = self.mint(app, &places, &name, &reach(self.learned.repository)).await?;
            }
        }
        Ok(answer.token(&self.minting(app, &format!("{permission}: write on {scope}")))?.0)
    }

    /// The id in the redirect that `url` answers with, if it is that of a renamed repository.
    async fn renamed(&self, app: &App, url: &Url) -> Result<Option<u64>, Problem> {
        endpoint::check(&self.issuers.allowed, url)?;
        let request = self.request(Method::GET, url).bearer_auth(self.jwt(app)?);
        let reply = self.issuers.http.send(SERVICE, request).await?;
        let location = reply.headers.get(LOCATION).and_then(|location| location.to_str().ok());
        Ok(location.and_then(|location| location.split_once("/repositories/")?.1.split('/').next()?.parse().ok()))
    }

    /// Asks the installation on `account` for a token. Its id is looked up at `places` if need be.
    async fn mint(&mut self, app: &App, places: &[Url], account: &str, reach: &Value) -> Result<Answer, Problem> {
        if let Some(id) = app.installation.or(self.learned.installation) {
            let answer = self.mint_at(app, id, reach).await?;
            // An App that was installed anew has another id.
            if answer.status() != 404 || app.installation.is_some() {
                return Ok(answer);
            }
            self.learned.installation = None;
        }
        let id = self.look_up(app, places, account).await?;
        self.learned.installation = Some(id);
        self.mint_at(app, id, reach).await
    }

    async fn mint_at(&mut self, app: &App, installation: u64, reach: &Value) -> Result<Answer, Problem> {
        let url = self.api.join(["app", "installations", &installation.to_string(), "access_tokens"]);
        self.call_as(app, |github| github.request(Method::POST, &url).json(reach)).await
    }

    async fn look_up(&mut self, app: &App, places: &[Url], account: &str) -> Result<u64, Problem> {
        for url in places {
            let answer = self.call_as(app, |github| github.request(Method::GET, url)).await?;
            if answer.status() != 404 {
                let attempt = self.attempt(format!("find the App on {account}"), "install it there".to_owned());
                return answer.body(&attempt).map(|Installation { id }| id);
            }
        }
        let message = format!(
            "the App in Secret {} is not installed on {account} (404); install it there, or correct the name or apiUrl",
            self.credentials
        );
        Err(Problem::retry("NotInstalled", message))
    }

    /// Calls as the App itself, and once more by GitHub's clock if that is why it was refused.
    async fn call_as(&mut self, app: &App, request: impl Fn(&Self) -> RequestBuilder) -> Result<Answer, Problem> {
        let answer = self.call(request(self), &self.jwt(app)?).await?;
        let skew = answer.call.skew();
        if answer.status() != 401 || (skew - self.learned.skew).abs() < HARMLESS_SKEW {
            return Ok(answer);
        }
        self.learned.skew = skew;
        self.call(request(self), &self.jwt(app)?).await
    }

    fn jwt(&self, app: &App) -> Result<String, Problem> {
        jwt::sign(&app.id, &app.private_key, schedule::now() + self.learned.skew)
            .map_err(|cause| credentials::invalid(self.credentials, format!("holds a private key that {cause}")))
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
        Attempt { action, fix, credentials: self.credentials }
    }

    fn minting(&self, app: &App, grant: &str) -> Attempt<'a> {
        let mut fix = format!("see that the App's installation is active and is granted {grant}");
        if app.installation.is_some() {
            fix = format!("{fix}, or correct or remove the installation id in Secret {}", self.credentials);
        }
        self.attempt("issue an installation token".to_owned(), fix)
    }
}
