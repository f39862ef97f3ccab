//! The services that issue tokens. Every call goes through the allow-list, and none is made for a
//! credential that is waiting out a rate limit. Of a reply, only its status and its own short message
//! reach a problem.

mod github;
mod oauth2;
mod pauses;

use common::endpoint::Endpoint;
use common::http::{Http, Reply};
use common::{Key, Problem};
use reqwest::RequestBuilder;

use self::github::GitHub;
pub use self::github::Learned;
use self::pauses::Pauses;
use crate::order::Order;
use crate::schedule::{self, Call, Life};

/// Far above the largest JWT that fits in a header.
const MAX_TOKEN: usize = 64 * 1024;

/// A token's value and life.
pub type Issued = (String, Life);

/// The way to all issuers.
pub struct Issuers {
    http: Http,
    allowed: Vec<Endpoint>,
    github_api_version: String,
    pauses: Pauses,
}

impl Issuers {
    pub fn new(http: Http, allowed: Vec<Endpoint>, github_api_version: String) -> Self {
        Self { http, allowed, github_api_version, pauses: Pauses::default() }
    }

    /// The places that may be called.
    pub fn allowed(&self) -> &[Endpoint] {
        &self.allowed
    }

    /// Gets a new token. `credentials` names the Secret that the order's credentials came from.
    pub async fn issue(&self, order: &Order<'_>, credentials: &Key, learned: &mut Learned) -> Result<Issued, Problem> {
        let account = order.account();
        self.pauses.check(&account, credentials)?;
        let result = match order {
            Order::Runner { api, scope, login } => {
                GitHub { issuers: self, api, credentials, learned }.runner_token(*scope, login).await
            }
            Order::Installation { api, spec, app } => {
                GitHub { issuers: self, api, credentials, learned }.installation_token(spec, app).await
            }
            Order::OAuth2 { url, spec, assumed_lifetime, client } => {
                let (reply, call) = self.send(oauth2::SERVICE, oauth2::request(self, url, spec, client)).await?;
                oauth2::read(&reply, call, *assumed_lifetime, client, credentials)
            }
        };
        self.pauses.note(account, credentials, result)
    }

    async fn send(&self, service: &'static str, request: RequestBuilder) -> Result<(Reply, Call), Problem> {
        let sent = schedule::now();
        let reply = self.http.send_within(service, request, &self.allowed).await?;
        let call = Call { sent, received: schedule::now(), date: reply.date().map(|date| date.as_millisecond()) };
        Ok((reply, call))
    }
}

/// A reply that claims success and is of no use. `what` follows "sent".
fn bad_reply(what: &str) -> Problem {
    Problem::retry("BadReply", format!("the issuer sent {what}; check the URL, and any proxy in between"))
}

/// Tokens are opaque, but one that no header could carry is surely not a token.
fn checked(token: String) -> Result<String, Problem> {
    match token.len() {
        0 => Err(bad_reply("an empty token")),
        length if length > MAX_TOKEN => Err(bad_reply("a token of over 64 KiB")),
        _ if !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Err(bad_reply("a token that is not plain text")),
        _ => Ok(token),
    }
}

#[cfg(test)]
mod tests {
    use reqwest::header::HeaderName;

    use super::*;

    pub const CALL: Call = Call { sent: 1_800_000_000_000, received: 1_800_000_000_000, date: None };

    pub fn reply(status: u16, headers: &[(&'static str, &str)], body: impl ToString) -> Reply {
        let headers = headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        Reply { status: status.try_into().unwrap(), headers: headers.collect(), body: body.to_string().into_bytes() }
    }

    /// `text` with a few characters dropped, doubled or replaced.
    pub fn mangled(text: &str, rng: &mut fastrand::Rng) -> String {
        let mut text = text.as_bytes().to_vec();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..text.len());
            match rng.u8(..3) {
                0 => drop(text.remove(at)),
                1 => text.insert(at, text[at]),
                _ => text[at] = *rng.choice(b"\"{}[]:,-e9 \\\n").unwrap(),
            }
        }
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_token_is_opaque_text_within_a_limit() {
        assert!(checked("x".repeat(MAX_TOKEN)).is_ok());
        for token in [String::new(), "a\nb".to_owned(), "x".repeat(MAX_TOKEN + 1)] {
            assert_eq!(checked(token).unwrap_err().reason, "BadReply");
        }
    }
}
