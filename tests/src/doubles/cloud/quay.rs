//! Quay with one federated robot, which lists Quay's address as its audience. Images come from a real registry.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, Call, State, require};
use crate::pki;

const ROBOT: &str = "acme+puller";

pub fn token(state: &mut State, call: &Call) -> Result<Value, Answer> {
    let robot = call.basic().filter(|(user, _)| user.contains('+'));
    let (robot, token) = robot.ok_or((401, json!({"error": "Invalid robot"})))?;
    let audience = state.url.clone();
    require(
        robot == ROBOT && state.believes(&token, &[&audience]),
        (400, json!({"message": "Token does not match robot"})),
    )?;
    Ok(json!({"token": state.issue(format!("quay {ROBOT}")).value}))
}

/// The registry behind, if the call bears a live login of the robot.
pub fn registry_for(state: &State, call: &Call) -> Option<String> {
    let (user, password) = call.basic()?;
    state
        .registry
        .clone()
        .filter(|_| state.valid(&password).is_some_and(|token| token.good_for == format!("quay {user}")))
}

pub async fn pull(registry: Option<String>, path: &str) -> Response {
    let Some(registry) = registry else {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", r#"Basic realm="quay""#)]).into_response();
    };
    let reply = pki::client("").get(format!("http://{registry}{path}")).send().await.unwrap();
    (reply.status(), reply.headers().clone(), reply.bytes().await.unwrap()).into_response()
}
