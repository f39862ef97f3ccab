//! A real OAuth2 authorization server: the npm package `oidc-provider`, set up by `oauth2.mjs`.

use std::process::Command;

use serde_json::{Value, json};

use super::npm;
use crate::daemon::{self, Daemon};
use crate::{pki, tools};

const VERSION: &str = "9.16.1";

/// A running server with one client, which may ask for the scopes `orders:read` and `orders:write`
/// on the resource `https://orders.example`.
pub struct AuthorizationServer {
    pub token_url: String,
    client: (String, String),
    daemon: Daemon,
}

impl AuthorizationServer {
    /// Starts a server whose tokens live for `lifetime` seconds.
    pub async fn start(client_id: &str, client_secret: &str, lifetime: u32) -> Self {
        Self::with_signer(client_id, client_secret, lifetime, &[]).await
    }

    /// The same with a second client, `signer`, which proves itself by a JWT. Each of its keys is an id and a PEM.
    pub async fn with_signer(client_id: &str, client_secret: &str, lifetime: u32, keys: &[(&str, &str)]) -> Self {
        let folder = tools::installed(&format!("oidc-provider-{VERSION}"), |folder| {
            npm::install(folder, "oidc-provider", VERSION);
        });
        let port = daemon::free_port();
        let settings =
            json!({"port": port, "id": client_id, "secret": client_secret, "lifetime": lifetime, "keys": keys});
        let mut command = Command::new(npm::node());
        command.current_dir(folder).env("SETTINGS", settings.to_string());
        command.args(["--input-type=module", "--eval", include_str!("oauth2.mjs")]);
        let daemon = Daemon::spawn(&mut command, &daemon::scratch("oauth2").join("log"));
        daemon.wait_until("oidc-provider to listen", async || daemon.log().contains("listening")).await;
        let client = (client_id.to_owned(), client_secret.to_owned());
        Self { token_url: format!("http://127.0.0.1:{port}/token"), client, daemon }
    }

    /// What the server says of a token (RFC 7662): `active`, `scope`, `aud`, `exp` and so on.
    pub async fn introspect(&self, token: &str) -> Value {
        let form = [("token", token), ("client_id", &self.client.0), ("client_secret", &self.client.1)];
        let request = pki::client("").post(format!("{}/introspection", self.token_url)).form(&form);
        request.send().await.unwrap().json().await.unwrap()
    }

    /// For each token that it issued, whether the client authenticated by `header` or in the `body`.
    pub fn grants(&self) -> Vec<String> {
        self.daemon.log().lines().filter_map(|line| line.strip_prefix("granted by ")).map(str::to_owned).collect()
    }
}
