//! An OAuth2 server that takes a ServiceAccount's token as the proof of its client `shop` (RFC 7523), or in
//! exchange (RFC 8693). `oidc-provider` can do neither.

use serde_json::Value;

use super::{Answer, Call, State, oauth2_error, require};

pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";
pub const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub fn token(state: &mut State, call: &Call) -> Result<Value, Answer> {
    let audience = state.audience.clone().unwrap_or_else(|| format!("{}/token", state.url));
    require(call.authorization.is_empty(), oauth2_error(401, "invalid_client", "no client has a secret"))?;
    let grant = match call.field("grant_type") {
        "client_credentials" => {
            let is_shop = call.field("client_id") == "shop" && call.field("client_assertion_type") == JWT_BEARER;
            let believed = is_shop && state.believes(call.field("client_assertion"), &[&audience]);
            require(believed, oauth2_error(401, "invalid_client", "the assertion is not accepted")).map(|()| "asserted")
        }
        TOKEN_EXCHANGE => {
            let believed =
                call.field("subject_token_type") == JWT && state.believes(call.field("subject_token"), &[&audience]);
            require(believed, oauth2_error(400, "invalid_request", "the subject token is not accepted"))
                .map(|()| "exchanged")
        }
        _ => Err(oauth2_error(400, "unsupported_grant_type", "unknown grant")),
    }?;
    Ok(state.access_token(format!("{grant} {}", call.field("scope"))))
}
