//! Microsoft Entra's federated credentials, and logging in to an Azure Container Registry with one.

use std::time::Duration;

use common::Problem;
use reqwest::Method;
use url::Url;

use super::oauth2::JWT_BEARER;
use super::reply::{Advice, Lifetime};
use super::{Issuer, Issuers, Issuing, Learned, Login};
use crate::api::{self, Azure, endpoint, word};
use crate::credentials::Credential;

const SERVICE: &str = "azure";
const AUDIENCE: &str = "api://AzureADTokenExchange";
const REGISTRY_SCOPE: &str = "https://containerregistry.azure.net/.default";
/// A registry takes its refresh token as the password of this user.
const REGISTRY_USER: &str = "00000000-0000-0000-0000-000000000000";
const LOGIN_LIFETIME: Duration = Duration::from_secs(3 * 3600);

struct Entra {
    spec: Azure,
    url: Url,
    /// The registry's host, and where it exchanges tokens.
    registry: Option<(String, Url)>,
}

pub fn issuer(spec: &Azure) -> Result<Box<dyn Issuer>, Problem> {
    if spec.scope.is_some() == spec.registry.is_some() {
        return Err(api::invalid("azure: set exactly one of scope and registry"));
    }
    let authority =
        endpoint("azure.authority", spec.authority.as_deref().unwrap_or("https://login.microsoftonline.com"))?;
    let url = authority.join([word("azure.tenantId", &spec.tenant_id, "")?, "oauth2", "v2.0", "token"]);
    let registry = spec.registry.as_deref().map(|host| {
        let host = word("azure.registry", host, ":")?.to_ascii_lowercase();
        let url = endpoint("azure.registryUrl", spec.registry_url.as_deref().unwrap_or(&format!("https://{host}")))?;
        Ok::<_, Problem>((host, url.join(["oauth2", "exchange"])))
    });
    Ok(Box::new(Entra { spec: spec.clone(), url, registry: registry.transpose()? }))
}

impl Issuer for Entra {
    fn urls(&self) -> Vec<Url> {
        [&self.url].into_iter().chain(self.registry.iter().map(|(_, url)| url)).cloned().collect()
    }

    fn audience(&self) -> Result<String, Problem> {
        Ok(AUDIENCE.to_owned())
    }

    fn login(&self) -> Login {
        let registry = self.registry.as_ref().map(|(host, _)| host.clone());
        Login { username: registry.as_ref().map(|_| REGISTRY_USER.to_owned()), registry }
    }

    fn issue<'a>(&'a self, issuers: &'a Issuers, account: &'a Credential, _: &'a mut Learned) -> Issuing<'a> {
        Box::pin(async move {
            let form = [
                ("grant_type", "client_credentials"),
                ("client_id", &self.spec.client_id),
                ("scope", self.spec.scope.as_deref().unwrap_or(REGISTRY_SCOPE)),
                ("client_assertion_type", JWT_BEARER),
                ("client_assertion", &account.secret),
            ];
            let (reply, call) = issuers.send(SERVICE, issuers.request(Method::POST, &self.url).form(&form)).await?;
            let advice = Advice {
                server: "Entra",
                sent: vec![account.secret.clone()],
                rejected: format!(
                    "give clientId a federated credential for {} of this cluster; a new one takes minutes to work",
                    account.source
                ),
                denied: "check that clientId is an application or managed identity of tenantId".to_owned(),
                refused: "check tenantId and scope, and the federated credential of clientId".to_owned(),
                lost: "check authority",
            };
            let entra = advice.token(&reply, call, Lifetime::default())?;
            let Some((host, url)) = &self.registry else { return Ok(entra) };

            let form = [
                ("grant_type", "access_token"),
                ("service", host),
                ("tenant", &self.spec.tenant_id),
                ("access_token", &entra.0),
            ];
            let (reply, call) = issuers.send(SERVICE, issuers.request(Method::POST, url).form(&form)).await?;
            let fix = format!(
                "give clientId a role on {host}, such as AcrPull, and see that its firewall lets the controller in"
            );
            let (lost, sent) = ("check registry and registryUrl", vec![entra.0]);
            let advice = Advice {
                server: "the registry",
                sent,
                rejected: fix.clone(),
                denied: fix,
                refused: lost.to_owned(),
                lost,
            };
            advice.password(&reply, call, "refresh_token", LOGIN_LIFETIME)
        })
    }
}
