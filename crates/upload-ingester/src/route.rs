//! By what right a RemoteSecret reaches a namespace. Nothing here does I/O.

use std::time::Duration;

use common::endpoint::{self, Endpoint};
use common::{Fault, Problem, key};
use k8s_openapi::jiff::SignedDuration;

/// How long another cluster that does not answer can keep a RemoteSecret from going.
const UNREACHABLE_LIMIT: SignedDuration = SignedDuration::from_hours(1);

/// What the admin has set.
#[derive(Default)]
pub struct Rules {
    /// The controller's namespace, which may hold the store.
    pub own_namespace: String,
    /// The namespaces that it works in, or none for all.
    pub watched: Vec<String>,
    pub local_server: Option<Endpoint>,
    /// The other clusters that a target may name.
    pub allowed: Vec<Endpoint>,
    pub resync: Duration,
    pub keep_revisions: u64,
    pub purge_on_delete: bool,
    /// Whether an admission policy vouches for who made an upload.
    pub uploader_policy: bool,
    pub delete_rejected_after: Option<Duration>,
}

common::reasons! {
    /// What bars the way to a target, so that its clean-up is given up.
    pub enum Barrier { EndpointNotAllowed, InvalidName, InvalidSpec, NoCredentials, NoGrant, NotEnrolled, TargetRefused }
}

impl Barrier {
    pub fn problem(self, message: String) -> Problem {
        Problem::await_edit(self.word(), message)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The RemoteSecret's own namespace, as the controller.
    Home,
    /// Another namespace, as the controller, with each verb checked against the tenant's grant.
    Granted,
    /// With the tenant's own kubeconfig, from this Secret.
    Credentials { server: Endpoint, secret: String },
}

impl Rules {
    /// One spelling for each cluster. The local one is the empty string.
    pub fn cluster(&self, api_url: &str) -> String {
        match api_url.parse::<Endpoint>() {
            Ok(server) if Some(&server) == self.local_server.as_ref() => String::new(),
            Ok(server) => server.to_string(),
            Err(_) => api_url.trim().to_owned(),
        }
    }

    /// The way from a RemoteSecret in `home` to `namespace` in `cluster`.
    pub fn route(&self, home: &str, cluster: &str, namespace: &str, credentials: &str) -> Result<Route, Problem> {
        key::namespace(namespace).map_err(|cause| Barrier::InvalidSpec.problem(cause))?;
        let with = |server| Ok(Route::Credentials { server, secret: credentials.to_owned() });
        if !cluster.is_empty() {
            let server: Endpoint =
                cluster.parse().map_err(|cause| Barrier::InvalidSpec.problem(format!("apiUrl: {cause}")))?;
            endpoint::check(&self.allowed, server.url())?;
            if credentials.is_empty() {
                let message = format!("{server} needs a kubeconfig; set clusterCredentialsSecret");
                return Err(Barrier::NoCredentials.problem(message));
            }
            return with(server);
        }
        if namespace == home {
            Ok(Route::Home)
        } else if namespace == self.own_namespace {
            let message = format!("namespace {namespace} is the controller's own; choose another target");
            Err(Barrier::TargetRefused.problem(message))
        } else if !credentials.is_empty() {
            let unknown = "the controller did not find its cluster's address at start-up; restart it";
            self.local_server.clone().map_or_else(|| Err(Problem::await_edit(Fault::NoCluster.word(), unknown)), with)
        } else if self.watched.is_empty() || self.watched.iter().any(|watched| watched == namespace) {
            Ok(Route::Granted)
        } else {
            let message =
                format!("the controller does not work in {namespace}; have an admin add it to watchNamespaces");
            Err(Barrier::TargetRefused.problem(message))
        }
    }
}

pub fn is_refusal(problem: &Problem) -> bool {
    matches!(Fault::of(problem), Some(Fault::Forbidden | Fault::Unauthorized))
}

/// Whether waiting is of no use to a clean-up. `deleted_for` is set for another cluster's target of a deleted RemoteSecret.
pub fn gives_up(problem: &Problem, deleted_for: Option<SignedDuration>) -> bool {
    let is_overdue = deleted_for.is_some_and(|time| time > UNREACHABLE_LIMIT) && !problem.is_stale();
    is_refusal(problem) || Barrier::of(problem).is_some() || is_overdue
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_final_and_an_outage_only_an_hour_after_the_deletion() {
        let minutes = |minutes| Some(SignedDuration::from_mins(minutes));
        let outage = Problem::retry("ApiUnavailable", "");
        assert!(gives_up(&Problem::retry("NoGrant", ""), None));
        assert_eq!([None, minutes(59), minutes(61)].map(|time| gives_up(&outage, time)), [false, false, true]);
        assert!(!gives_up(&Problem::stale("it"), minutes(61)));
    }

    #[test]
    fn each_target_takes_the_first_way_that_fits() {
        let rules = Rules {
            own_namespace: "quintet".into(),
            watched: vec!["home".into(), "next".into(), "quintet".into()],
            local_server: "https://local.example".parse().ok(),
            allowed: vec!["https://far.example".parse().unwrap()],
            ..Rules::default()
        };
        for (url, namespace, credentials, expected) in [
            ("", "home", "", "home"),
            ("https://LOCAL.example:443/", "home", "login", "home"),
            ("", "next", "", "granted"),
            ("", "unwatched", "login", "https://local.example"),
            ("https://far.example/", "quintet", "login", "https://far.example"),
            ("", "quintet", "", "TargetRefused"),
            ("https://local.example", "quintet", "login", "TargetRefused"),
            ("", "unwatched", "", "TargetRefused"),
            ("https://far.example", "home", "", "NoCredentials"),
            ("http://far.example", "home", "login", "EndpointNotAllowed"),
            ("https://other.example", "home", "login", "EndpointNotAllowed"),
            ("far.example", "home", "login", "InvalidSpec"),
            ("", "../next", "", "InvalidSpec"),
        ] {
            let found = match rules.route("home", &rules.cluster(url), namespace, credentials) {
                Ok(Route::Home) => "home".to_owned(),
                Ok(Route::Granted) => "granted".to_owned(),
                Ok(Route::Credentials { server, .. }) => server.to_string(),
                Err(problem) => problem.reason.to_owned(),
            };
            assert_eq!(found, expected, "{url} {namespace} {credentials}");
        }
    }
}
