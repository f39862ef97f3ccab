//! Quay's robot federation.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use common::Problem;
use common::endpoint::Endpoint;
use reqwest::{Method, StatusCode};
use url::{Position, Url};

use super::reply::Advice;
use super::{Issuer, Issuers, Issuing, Learned, Login};
use crate::api::{Quay, endpoint, word};
use crate::credentials::Credential;

const LOGIN_LIFETIME: Duration = Duration::from_secs(3600);

struct Robot {
    quay: Endpoint,
    url: Url,
    name: String,
}

pub fn issuer(spec: &Quay) -> Result<Box<dyn Issuer>, Problem> {
    let (quay, name) = (endpoint("quay.url", &spec.url)?, word("quay.robot", &spec.robot, "+")?.to_owned());
    Ok(Box::new(Robot { url: quay.join(["oauth2", "federation", "robot", "token"]), quay, name }))
}

impl Issuer for Robot {
    fn urls(&self) -> Vec<Url> {
        vec![self.url.clone()]
    }

    fn audience(&self) -> Result<String, Problem> {
        Ok(self.quay.to_string())
    }

    fn login(&self) -> Login {
        let registry = self.url[Position::BeforeHost..Position::AfterPort].to_owned();
        Login { registry: Some(registry), username: Some(self.name.clone()) }
    }

    fn issue<'a>(&'a self, issuers: &'a Issuers, account: &'a Credential, _: &'a mut Learned) -> Issuing<'a> {
        Box::pin(async move {
            let request = issuers.request(Method::GET, &self.url).basic_auth(&self.name, Some(&account.secret));
            let (reply, call) = issuers.send("quay", request).await?;
            let fix = format!("federate the robot {} with this cluster's issuer and {}", self.name, account.source);
            let sent = vec![account.secret.clone(), STANDARD.encode(format!("{}:{}", self.name, account.secret))];
            let lost = "check url, and that this Quay has robot federation";
            let advice =
                Advice { server: "Quay", sent, rejected: fix.clone(), denied: fix, refused: lost.to_owned(), lost };
            // That is how Quay answers a token that it does not trust.
            if reply.status == StatusCode::BAD_REQUEST {
                return Err(advice.refusal(&reply, StatusCode::UNAUTHORIZED.as_u16()));
            }
            advice.password(&reply, call, "token", LOGIN_LIFETIME)
        })
    }
}
