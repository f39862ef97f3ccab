//! Doubles of the services that trade a ServiceAccount's token for one of their own: Google, Azure, Quay
//! and a plain OAuth2 server, all at one address. Each checks that token's signature, issuer, audience and
//! subject against the API server's keys. [`makers`] holds the first two to their makers' own clients.

mod azure;
mod google;
pub mod makers;
mod oauth2;
mod quay;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::response::{IntoResponse, Response};
use axum::{Json, Router, extract};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use jiff::Timestamp;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::{Value, json};

use crate::leaks::Planted;
use crate::server::Server;
use crate::{Object, Release, World, api, lock, pki, release};

/// The ServiceAccount of `consent.yaml`.
pub const ACCOUNT: &str = "federated";

/// A token that was issued.
#[derive(Clone, Debug)]
pub struct Token {
    pub value: String,
    /// The service, and what it is good for there.
    pub good_for: String,
    pub expires: Timestamp,
}

/// All that the doubles know. A test changes it through [`Cloud::state`].
pub struct State {
    /// The address that clients know it by, which is Quay's and the OAuth2 server's audience.
    pub url: String,
    /// The subjects that every service is federated with.
    pub trusted: BTreeSet<String>,
    /// An audience that the OAuth2 server wants in place of its token URL.
    pub audience: Option<String>,
    /// The life of new tokens, in seconds.
    pub lifetime: i64,
    /// A registry without logins, which Quay's robot may pull from through here.
    pub registry: Option<String>,
    pub calls: usize,
    pub issued: Vec<Token>,
    /// The claims of each ServiceAccount's token that was believed.
    pub believed: Vec<Value>,
    issuer: String,
    keys: JwkSet,
    planted: Planted,
}

/// One request. A form's fields are `body`'s, too.
struct Call {
    authorization: String,
    body: Value,
}

/// A status and a body.
type Answer = (u16, Value);

impl Call {
    fn field(&self, name: &str) -> &str {
        self.body[name].text("")
    }

    fn basic(&self) -> Option<(String, String)> {
        let text = String::from_utf8(STANDARD.decode(self.authorization.strip_prefix("Basic ")?).ok()?).ok()?;
        text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    }
}

fn require(holds: bool, refusal: Answer) -> Result<(), Answer> {
    if holds { Ok(()) } else { Err(refusal) }
}

fn oauth2_error(status: u16, code: &str, text: &str) -> Answer {
    (status, json!({"error": code, "error_description": text}))
}

impl State {
    /// Whether `token` is the cluster's, unexpired, for one of `audiences`, and of a trusted subject.
    fn believes(&mut self, token: &str, audiences: &[&str]) -> bool {
        let Ok(header) = jsonwebtoken::decode_header(token) else { return false };
        self.planted.add(token.rsplit('.').next().unwrap());
        let Some(key) = header.kid.and_then(|id| self.keys.find(&id)) else { return false };
        let mut validation = Validation::new(header.alg);
        validation.set_audience(audiences);
        validation.set_issuer(&[&self.issuer]);
        let claims = jsonwebtoken::decode::<Value>(token, &DecodingKey::from_jwk(key).unwrap(), &validation);
        let claims = claims.ok().map(|token| token.claims).filter(|claims| self.trusted.contains(claims.text("/sub")));
        claims.map(|claims| self.believed.push(claims)).is_some()
    }

    /// A new token, in the form of a JWT that gives its expiry.
    fn issue(&mut self, good_for: String) -> Token {
        let expires = Timestamp::from_second(Timestamp::now().as_second() + self.lifetime).unwrap();
        let [header, claims] = [json!({"alg": "RS256"}), json!({"exp": expires.as_second()})]
            .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()));
        let token = Token { value: format!("{header}.{claims}.{}", self.planted.marker()), good_for, expires };
        self.issued.push(token.clone());
        token
    }

    fn access_token(&mut self, good_for: String) -> Value {
        json!({"access_token": self.issue(good_for).value, "token_type": "Bearer", "expires_in": self.lifetime})
    }

    fn valid(&self, value: &str) -> Option<&Token> {
        self.issued.iter().find(|token| token.value == value && token.expires > Timestamp::now())
    }

    fn route(&mut self, method: &Method, path: &str, call: &Call) -> Result<Value, Answer> {
        match (method.as_str(), &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("POST", ["v1", "token"]) => google::exchange(self, call),
            ("POST", ["v1", "projects", "-", "serviceAccounts", method]) => google::impersonate(self, call, method),
            ("GET", [tenant, "v2.0", ".well-known", "openid-configuration"]) => azure::describe(self, tenant),
            ("POST", [tenant, "oauth2", "v2.0", "token"]) => azure::token(self, call, tenant),
            ("POST", ["oauth2", "exchange"]) => azure::log_in(self, call),
            ("GET", ["oauth2", "federation", "robot", "token"]) => quay::token(self, call),
            ("POST", ["token"]) => oauth2::token(self, call),
            _ => Err((404, json!({}))),
        }
    }
}

async fn handle(
    extract::State(state): extract::State<Arc<Mutex<State>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    let body = match header("content-type").starts_with("application/x-www-form-urlencoded") {
        true => json!(BTreeMap::from_iter(form_urlencoded::parse(&body))),
        false => serde_json::from_slice(&body).unwrap_or_default(),
    };
    let call = Call { authorization: header("authorization"), body };
    if uri.path().starts_with("/v2/") {
        let registry = quay::registry_for(&lock(&state), &call);
        return quay::pull(registry, uri.path()).await;
    }
    let mut state = lock(&state);
    state.calls += 1;
    let (status, body) = state.route(&method, uri.path(), &call).map_or_else(|refusal| refusal, |body| (200, body));
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

/// The running doubles.
pub struct Cloud {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

impl Cloud {
    /// Starts doubles that trust [`ACCOUNT`] in the tenant's namespace, and whose calls count as writes.
    pub async fn start(world: &World) -> Arc<Self> {
        Self::serve(world, Server::http).await
    }

    /// The same over HTTPS.
    pub async fn https(world: &World, ca: &pki::Ca) -> Arc<Self> {
        Self::serve(world, |router| Server::https(router, ca.loopback().server_config())).await
    }

    async fn serve(world: &World, serve: impl FnOnce(Router) -> Server) -> Arc<Self> {
        let get = async |path| world.api.try_send(Method::GET, path, "", &Value::Null).await.unwrap();
        let state = Arc::new(Mutex::new(State {
            url: String::new(),
            trusted: [release::user(&world.namespace, ACCOUNT)].into(),
            audience: None,
            lifetime: 3600,
            registry: None,
            calls: 0,
            issued: Vec::new(),
            believed: Vec::new(),
            issuer: get("/.well-known/openid-configuration").await.text("/issuer").to_owned(),
            keys: serde_json::from_value(get("/openid/v1/jwks").await).unwrap(),
            planted: world.planted.clone(),
        }));
        let server = serve(Router::new().fallback(handle).with_state(state.clone()));
        lock(&state).url.clone_from(&server.url);
        let (counted, asked) = (state.clone(), state.clone());
        world.count_as_writes(move || lock(&counted).calls);
        world.judge.ask(move |value| {
            lock(&asked).issued.iter().find(|token| token.value == value).map(|token| token.expires > Timestamp::now())
        });
        world.keep(Self { server, state })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn url(&self) -> String {
        self.state().url.clone()
    }

    /// The token with this value, if it issued one and that has not expired.
    pub fn valid(&self, value: &str) -> Option<Token> {
        self.state().valid(value).cloned()
    }

    /// The ManagedToken of a file in `deploy/examples/token-refresher`, for `namespace` and these doubles.
    pub fn example(&self, namespace: &str, file: &str) -> Value {
        let mut token = api::documents(&crate::example(&format!("token-refresher/{file}"))).remove(0);
        token["metadata"]["namespace"] = namespace.into();
        let url = self.url();
        for (issuer, field, path) in [
            ("google", "stsUrl", ""),
            ("google", "iamUrl", ""),
            ("azure", "authority", ""),
            ("azure", "registryUrl", ""),
            ("quay", "url", ""),
            ("oauth2", "tokenUrl", "/token"),
        ] {
            if let Some(issuer) = token["spec"].get_mut(issuer) {
                issuer[field] = format!("{url}{path}").into();
            }
        }
        token
    }
}

/// Applies `consent.yaml` in the tenant's namespace, for the controller of `release`.
pub async fn consent(world: &World, release: &Release) {
    let text = crate::example("token-refresher/consent.yaml");
    let text = text.replace("namespace: quintet,", &format!("namespace: {},", release.namespace));
    world.api.apply_yaml(&world.namespace, &text).await;
    let (namespace, resource) = (&world.namespace, "serviceaccounts");
    let right = json!({"namespace": namespace, "resource": resource, "subresource": "token", "name": ACCOUNT, "verb": "create"});
    world.api.wait_access(&release.user(), &right, true).await;
}
