//! A spec and its credentials, checked and joined into what an issuer needs.
//!
//! The schema refuses bad specs first. What guards a URL, a credential or a token's reach is checked
//! again here, since the CRD is installed apart from the controller.

use std::time::Duration;

use aws_lc_rs::digest;
use common::endpoint::{self, Endpoint};
use common::{Problem, text};
use serde_json::json;
use url::Url;

use crate::api::{GithubApp, GithubRunner, OAuth2, Spec};
use crate::credentials::{App, Client, Credentials, Login};

/// The default URL, and the default allow-list.
pub const GITHUB_API: &str = "https://api.github.com";
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);

/// A hash of all that a token was issued for. It covers credentials, so it is published only keyed.
pub type Inputs = [u8; 32];

/// What to ask which issuer for, and as whom.
pub enum Order<'a> {
    Runner { api: Endpoint, scope: Scope<'a>, login: Login },
    Installation { api: Endpoint, spec: &'a GithubApp, app: App },
    OAuth2 { url: Url, spec: &'a OAuth2, assumed_lifetime: Duration, client: Client },
}

/// What runners join.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Repository(&'a str, &'a str),
    Organization(&'a str),
    Enterprise(&'a str),
}

/// The problem with a spec. `cause` follows `spec.` and so starts with a field's name.
pub fn invalid(cause: impl std::fmt::Display) -> Problem {
    Problem::await_edit("InvalidSpec", format!("spec.{cause}"))
}

/// The value of an optional duration field.
pub fn duration(field: &str, text: Option<&str>) -> Result<Option<Duration>, Problem> {
    text.map(common::args::duration).transpose().map_err(|cause| invalid(format!("{field}: {cause}")))
}

impl<'a> Order<'a> {
    /// Checks the spec, then its URL against `allowed`, then the credentials.
    pub fn new(spec: &'a Spec, allowed: &[Endpoint], credentials: &Credentials) -> Result<Self, Problem> {
        match (&spec.github_runner, &spec.github_app, &spec.oauth2) {
            (Some(runner), None, None) => {
                let (api, scope) = (api("githubRunner", runner.api_url.as_deref())?, Scope::of(runner)?);
                endpoint::check(allowed, &scope.registration_url(&api))?;
                let (Scope::Repository(owner, _) | Scope::Organization(owner) | Scope::Enterprise(owner)) = scope;
                Ok(Self::Runner { login: credentials.login(&api, owner)?, api, scope })
            }
            (None, Some(spec), None) => {
                let api = api("githubApp", spec.api_url.as_deref())?;
                check_reach(spec)?;
                endpoint::check(allowed, &api.join(["app", "installations"]))?;
                Ok(Self::Installation { app: credentials.app(&api, &spec.owner)?, api, spec })
            }
            (None, None, Some(spec)) => {
                let url = endpoint::parse(&spec.token_url).map_err(|why| invalid(format!("oauth2.tokenUrl: {why}")))?;
                let assumed = duration("oauth2.assumedLifetime", spec.assumed_lifetime.as_deref())?;
                endpoint::check(allowed, &url)?;
                let assumed_lifetime = assumed.unwrap_or(ASSUMED_LIFETIME);
                Ok(Self::OAuth2 { url, spec, assumed_lifetime, client: credentials.client()? })
            }
            _ => Err(invalid("githubRunner, githubApp and oauth2 exclude each other; set exactly one")),
        }
    }

    /// The hash of the spec, the credential and the value of the refresh annotation. A stored format.
    pub fn inputs(&self, spec: &Spec, refresh_request: Option<&str>) -> Inputs {
        let (_, id, secret, installation) = self.credential();
        let mut all = json!([spec, refresh_request, id, secret, installation]);
        // The order of keys otherwise depends on which features of serde_json the build happens to have.
        all.sort_all_objects();
        hash(&all)
    }

    /// Equal for the orders that one rate limit covers. It takes the secret to match, so that no
    /// tenant can pause another's tokens by naming their id.
    pub fn account(&self) -> [u8; 32] {
        let (url, id, secret, _) = self.credential();
        hash(&json!([url.origin().ascii_serialization(), id, secret]))
    }

    fn credential(&self) -> (&Url, &str, &str, Option<u64>) {
        match self {
            Self::Runner { api, login: Login::Token(token), .. } => (api.url(), "", token, None),
            Self::Runner { api, login: Login::App(app), .. } | Self::Installation { api, app, .. } => {
                (api.url(), &app.id, &app.private_key, app.installation)
            }
            Self::OAuth2 { url, client, .. } => (url, &client.id, &client.secret, None),
        }
    }
}

fn hash(value: &serde_json::Value) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&digest::SHA256, value.to_string().as_bytes()).as_ref());
    hash
}

fn api(issuer: &str, url: Option<&str>) -> Result<Endpoint, Problem> {
    url.unwrap_or(GITHUB_API).parse().map_err(|cause| invalid(format!("{issuer}.apiUrl: {cause}")))
}

fn check_reach(spec: &GithubApp) -> Result<(), Problem> {
    name("githubApp.owner", &spec.owner)?;
    for repository in spec.repositories.iter().flatten() {
        name("githubApp.repositories", repository)?;
    }
    let empty = |field| invalid(format!("githubApp.{field} is empty, which would mean all; name some, or remove it"));
    match (&spec.repositories, &spec.permissions) {
        (Some(repositories), _) if repositories.is_empty() => Err(empty("repositories")),
        (_, Some(permissions)) if permissions.is_empty() => Err(empty("permissions")),
        _ => Ok(()),
    }
}

/// Lets through only what stays one segment of a path.
fn name<'a>(field: &str, name: &'a str) -> Result<&'a str, Problem> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if plain && !matches!(name, "" | "." | "..") {
        return Ok(name);
    }
    Err(invalid(format!("{field}: {} is no name on GitHub; use letters, digits, '-', '_' and '.'", text::quoted(name))))
}

impl<'a> Scope<'a> {
    fn of(spec: &'a GithubRunner) -> Result<Self, Problem> {
        match (&spec.repository, &spec.organization, &spec.enterprise) {
            (Some(repository), None, None) => {
                let field = "githubRunner.repository";
                let parts = repository.split_once('/');
                let (owner, repository) = parts.ok_or_else(|| invalid(format!("{field}: write it as owner/name")))?;
                Ok(Self::Repository(name(field, owner)?, name(field, repository)?))
            }
            (None, Some(login), None) => name("githubRunner.organization", login).map(Self::Organization),
            (None, None, Some(slug)) => name("githubRunner.enterprise", slug).map(Self::Enterprise),
            _ => Err(invalid("githubRunner: set exactly one of repository, organization and enterprise")),
        }
    }

    /// The URL of `rest` below this repository, organization or enterprise.
    pub fn url(self, api: &Endpoint, rest: &[&'a str]) -> Url {
        let start = match self {
            Self::Repository(owner, name) => vec!["repos", owner, name],
            Self::Organization(login) => vec!["orgs", login],
            Self::Enterprise(slug) => vec!["enterprises", slug],
        };
        api.join(start.into_iter().chain(rest.iter().copied()))
    }

    /// Where registration tokens are issued.
    pub fn registration_url(self, api: &Endpoint) -> Url {
        self.url(api, &["actions", "runners", "registration-token"])
    }
}

impl std::fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Repository(owner, name) => write!(f, "repository {owner}/{name}"),
            Self::Organization(login) => write!(f, "organization {login}"),
            Self::Enterprise(slug) => write!(f, "enterprise {slug}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use common::Key;
    use serde_json::Value;

    use super::*;
    use crate::credentials::tests::secret;

    const ALLOWED: [&str; 3] = [GITHUB_API, "https://git.example/api/v3", "https://api.acme.ghe.com"];

    fn with_order<T>(mut spec: Value, token: &str, look: impl Fn(&Order, &Spec) -> T) -> Result<T, Problem> {
        spec["credentialsSecret"] = "c".into();
        let spec: Spec = serde_json::from_value(spec).unwrap();
        let secret = secret(&[("token", token), ("app-id", "1"), ("app-private-key", "k")]);
        let credentials = Credentials { key: &Key::new("ci", "c"), secret: Some(&secret) };
        Order::new(&spec, &ALLOWED.map(|url| url.parse().unwrap()), &credentials).map(|order| look(&order, &spec))
    }

    fn runner_url(runner: Value) -> Result<String, Problem> {
        with_order(json!({"githubRunner": runner}), "t", |order, _| match order {
            Order::Runner { api, scope, .. } => scope.registration_url(api).to_string(),
            _ => unreachable!(),
        })
    }

    #[test]
    fn urls_are_right_for_github_com_ghes_and_ghe_com() {
        for (runner, start) in [
            (json!({"repository": "acme/.github"}), "https://api.github.com/repos/acme/.github"),
            (
                json!({"organization": "a", "apiUrl": "https://git.example/api/v3/"}),
                "https://git.example/api/v3/orgs/a",
            ),
            (
                json!({"enterprise": "e", "apiUrl": "https://api.acme.ghe.com"}),
                "https://api.acme.ghe.com/enterprises/e",
            ),
        ] {
            assert_eq!(runner_url(runner), Ok(format!("{start}/actions/runners/registration-token")));
        }
    }

    #[test]
    fn what_the_schema_refuses_is_refused_without_it() {
        for spec in [
            json!({}),
            json!({"githubRunner": {"organization": "a"}, "githubApp": {"owner": "a"}}),
            json!({"githubRunner": {"organization": "a", "enterprise": "e"}}),
            json!({"githubRunner": {"repository": "widgets"}}),
            json!({"githubRunner": {"repository": "acme/.."}}),
            json!({"githubRunner": {"organization": "a", "apiUrl": "https://me:pw@api.github.com"}}),
            json!({"githubApp": {"owner": "a", "repositories": []}}),
            json!({"githubApp": {"owner": "a", "repositories": ["a/b"]}}),
            json!({"githubApp": {"owner": "a", "repositories": null}}),
            json!({"githubApp": {"owner": "a", "permissions": {}}}),
            json!({"githubApp": {"owner": "a", "permissions": null}}),
            json!({"oauth2": {"tokenUrl": "git.example"}}),
            json!({"oauth2": {"tokenUrl": GITHUB_API, "assumedLifetime": "long"}}),
        ] {
            assert_eq!(with_order(spec.clone(), "t", |_, _| ()).unwrap_err().reason, "InvalidSpec", "{spec}");
        }
    }

    #[test]
    fn every_issuer_is_held_to_the_allow_list() {
        for url in ["http://api.github.com", "https://api.github.com.example", "https://git.example/api/v33"] {
            for spec in [
                json!({"githubRunner": {"organization": "a", "apiUrl": url}}),
                json!({"githubApp": {"owner": "a", "apiUrl": url}}),
                json!({"oauth2": {"tokenUrl": url}}),
            ] {
                assert_eq!(with_order(spec, "t", |_, _| ()).unwrap_err().reason, "EndpointNotAllowed", "{url}");
            }
        }
    }

    #[test]
    fn a_repository_is_refused_or_stands_in_the_path_as_typed() {
        let pieces = ["a", "B", "-", ".", "..", "/", "/", "/", "%2e", "?", "#", "\\", " ", "é", "c", "d"];
        let mut rng = fastrand::Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..3000 {
            let repository: String = (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Ok(url) = runner_url(json!({"repository": repository})) {
                accepted += 1;
                assert_eq!(url, format!("{GITHUB_API}/repos/{repository}/actions/runners/registration-token"));
                assert_eq!(repository.matches('/').count(), 1);
            }
        }
        assert!(accepted > 20, "{accepted}");
    }

    #[test]
    fn inputs_follow_spec_credential_and_annotation_and_the_account_only_the_credential() {
        let hashes = |organization: &str, token: &str, request: Option<&str>| {
            let spec = json!({"githubRunner": {"organization": organization}});
            with_order(spec, token, |order, spec| (order.inputs(spec, request), order.account())).unwrap()
        };
        let (inputs, account) = hashes("a", "t", None);
        let stored = r#"[{"credentialsSecret":"c","githubRunner":{"organization":"a"}},null,"","t",null]"#;
        assert_eq!(hex::encode(inputs), text::sha256_hex(stored.as_bytes()));
        assert_eq!(hashes("a", "t\r\n", None), (inputs, account));
        for (other, shares_account) in
            [(hashes("b", "t", None), true), (hashes("a", "t", Some("1")), true), (hashes("a", "u", None), false)]
        {
            assert_ne!(other.0, inputs);
            assert_eq!(other.1 == account, shares_account);
        }
    }
}
