//! A ServiceAccount's own token, which is sent to one issuer and kept nowhere.

use common::{Fault, Key, Problem};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;

/// The shortest life that Kubernetes gives.
const SECONDS: i64 = 600;

/// A token of `account` that only `audience` accepts.
pub async fn token(client: &kube::Client, account: &Key, audience: &str) -> Result<String, Problem> {
    let (audiences, expiration_seconds) = (vec![audience.to_owned()], Some(SECONDS));
    let spec = TokenRequestSpec { audiences, expiration_seconds, ..Default::default() };
    let api = Api::<ServiceAccount>::namespaced(client.clone(), &account.namespace);
    match api
        .create_token_request(&account.name, &PostParams::default(), &TokenRequest { spec, ..Default::default() })
        .await
    {
        Ok(request) => Ok(request.status.map(|status| status.token).unwrap_or_default()),
        Err(error) => Err(refusal(account, &error)),
    }
}

/// Roles and ServiceAccounts are not watched, so their absence is found out by retrying.
fn refusal(account: &Key, error: &kube::Error) -> Problem {
    let (problem, Key { namespace, name }) =
        (Problem::kube(format_args!("get a token of ServiceAccount {account}"), error), account);
    let controller = match error {
        kube::Error::Api(status) => {
            status.message.split_once("User \"system:serviceaccount:").and_then(|(_, rest)| rest.split_once('"'))
        }
        _ => None,
    };
    match (Fault::of(&problem), controller) {
        (Some(Fault::Forbidden), Some((controller, _))) => {
            let role = format!("quintet-token-{name}");
            let message = format!(
                "the namespace has not let the controller get tokens of ServiceAccount {account}; to consent, run: \
                 kubectl -n {namespace} create role {role} --verb=create --resource=serviceaccounts/token --resource-name={name} \
                 && kubectl -n {namespace} create rolebinding {role} --role={role} --serviceaccount={controller}"
            );
            Problem::retry("RoleMissing", message)
        }
        (Some(Fault::NotFound), _) => {
            let message = format!("ServiceAccount {account} does not exist; create it, or correct serviceAccountName");
            Problem::retry("ServiceAccountMissing", message)
        }
        _ => problem,
    }
}
