//! What a spec asks for, joined with the credential that asks.
//!
//! The schema refuses bad specs first. What guards a URL, a credential or a token's reach is checked
//! again here, since the CRD is installed apart from the controller.

use std::time::Duration;

use common::Problem;
use common::endpoint::{self, Endpoint};
use serde_json::{Value, json};

use crate::api::{self, Spec};
use crate::credentials::{Credential, Credentials};
use crate::issuer::{self, Issuer};

/// A hash of the spec, the credential and the value of the refresh annotation: of all that a token was
/// issued for. It is a stored format. It covers credentials, so it is published only keyed.
pub type Inputs = [u8; 32];

/// What to ask which issuer for, and as whom.
pub struct Order<'a> {
    pub spec: &'a Spec,
    pub issuer: Box<dyn Issuer + 'a>,
    pub credential: Credential,
    pub refresh_before: Option<Duration>,
    pub inputs: Inputs,
}

impl<'a> Order<'a> {
    /// Checks the spec, then its URL against `allowed`, then the credentials.
    pub fn new(
        spec: &'a Spec,
        refresh_request: Option<&str>,
        allowed: &[Endpoint],
        credentials: &Credentials,
    ) -> Result<Self, Problem> {
        let refresh_before = api::duration("refreshBefore", spec.refresh_before.as_deref())?;
        let issuer = issuer::of(spec)?;
        endpoint::check(allowed, &issuer.url())?;
        let credential = issuer.credential(credentials)?;
        let Credential { id, secret, installation, .. } = &credential;
        let inputs = issuer::hash(&json!([canonical(json!(spec)), refresh_request, id, secret, installation]));
        Ok(Self { spec, issuer, credential, refresh_before, inputs })
    }
}

/// Without absent fields, and with the keys in an order that no feature of serde_json changes.
fn canonical(value: Value) -> Value {
    let Value::Object(mut fields) = value else { return value };
    fields.sort_keys();
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, canonical(value))).collect()
}

#[cfg(test)]
mod tests {
    use common::{Key, text};

    use super::*;
    use crate::credentials::tests::secret;
    use crate::issuer::GITHUB_API;

    const ALLOWED: [&str; 3] = [GITHUB_API, "https://git.example/api/v3", "https://api.acme.ghe.com"];

    /// The URL, the inputs and the account of an order.
    fn order(mut spec: Value, token: &str, request: Option<&str>) -> Result<(String, Inputs, [u8; 32]), Problem> {
        spec["credentialsSecret"] = "c".into();
        let spec: Spec = serde_json::from_value(spec).unwrap();
        let secret = secret(&[("token", token), ("app-id", "1"), ("app-private-key", "k")]);
        let credentials = Credentials { key: &Key::new("ci", "c"), secret: Some(&secret) };
        let order = Order::new(&spec, request, &ALLOWED.map(|url| url.parse().unwrap()), &credentials)?;
        Ok((order.issuer.url().into(), order.inputs, issuer::account(&*order.issuer, &order.credential)))
    }

    fn runner_url(runner: Value) -> Result<String, Problem> {
        Ok(order(json!({"githubRunner": runner}), "t", None)?.0)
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
            assert_eq!(order(spec.clone(), "t", None).unwrap_err().reason, "InvalidSpec", "{spec}");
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
                assert_eq!(order(spec, "t", None).unwrap_err().reason, "EndpointNotAllowed", "{url}");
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
            order(spec, token, request).map(|(_, inputs, account)| (inputs, account)).unwrap()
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
