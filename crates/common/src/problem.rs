//! Failures, classed by what fixes them. A message names the object, the cause and the fix, and is
//! safe to publish: whoever builds one leaves secret values out.

use std::fmt;
use std::time::Duration;

use kube::core::Status;

use crate::refusal::obstacle;
use crate::text;

/// How a pass ended: settled, perhaps until a given time has passed, or with a problem.
pub type Outcome = Result<Option<Duration>, Problem>;

/// What makes a problem go away. Whatever it is, a change to an input retries at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Somebody has to change a watched object.
    AwaitEdit,
    /// Try again, backing off from one second to five minutes.
    Retry,
    /// Back off, and wait at least this long because the other side asked for it.
    RetryAfter(Duration),
    /// Try again after exactly this long, for callers that keep their own schedule.
    RetryIn(Duration),
    /// What was read is out of date. This is no failure: read again, and report nothing.
    Reread,
}

/// Declares reasons as an enum, so that code which branches on one never spells it.
#[macro_export]
macro_rules! reasons {
    ($(#[$about:meta])* $visibility:vis enum $name:ident { $($(#[$meaning:meta])* $reason:ident),+ $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $($(#[$meaning])* $reason),+ }

        impl $name {
            /// The word that users see.
            $visibility const fn word(self) -> &'static str {
                match self { $(Self::$reason => stringify!($reason)),+ }
            }

            /// Which of these `problem` is, if any.
            $visibility fn of(problem: &$crate::Problem) -> Option<Self> {
                [$(Self::$reason),+].into_iter().find(|reason| reason.word() == problem.reason)
            }
        }
    };
}

reasons! {
    /// The failures of this crate's calls that a controller may act on.
    #[non_exhaustive]
    pub enum Fault {
        /// The API server cannot be reached, or is failing.
        ApiUnavailable,
        /// There is no usable kubeconfig.
        NoCluster,
        /// The API server answered 401.
        Unauthorized,
        /// It answered 403.
        Forbidden,
        /// It answered 404.
        NotFound,
        /// It refuses the object as it was sent.
        Invalid,
    }
}

/// A failure that is fit for a log line, a condition and an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// One CamelCase word from a fixed list.
    pub reason: &'static str,
    /// The object, the cause and the fix.
    pub message: String,
    /// What happens next.
    pub remedy: Remedy,
}

impl Problem {
    /// A problem with the given remedy.
    pub fn new(reason: &'static str, message: impl Into<String>, remedy: Remedy) -> Self {
        Self { reason, message: message.into(), remedy }
    }

    /// A problem that lasts until a watched object changes.
    pub fn await_edit(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(reason, message, Remedy::AwaitEdit)
    }

    /// A problem that may pass by itself.
    pub fn retry(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(reason, message, Remedy::Retry)
    }

    /// The news that `object` changed between a read and a write.
    pub fn stale(object: impl fmt::Display) -> Self {
        Self::new("Stale", format!("{object} changed meanwhile; reading it again"), Remedy::Reread)
    }

    /// Whether this only asks for a fresh read, and so must not be reported.
    pub fn is_stale(&self) -> bool {
        self.remedy == Remedy::Reread
    }

    /// The same problem with another remedy.
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy, ..self }
    }

    /// A failed call to Kubernetes. `attempt` follows "cannot", as in "read Secret ci/github".
    ///
    /// The server's message may quote the request, so only known harmless parts are passed on.
    pub fn kube(attempt: impl fmt::Display, error: &kube::Error) -> Self {
        let (reason, cause, remedy) = match error {
            kube::Error::Api(status) => {
                let (reason, cause, remedy) = refusal(status);
                match obstacle(&status.message) {
                    // Whatever status an obstacle chooses, it is no news to read again for.
                    Some(named) if remedy == Remedy::Reread => (Fault::Invalid.word(), named, Remedy::Retry),
                    named => (reason, named.unwrap_or(cause), remedy),
                }
            }
            kube::Error::SerdeError(error) => (
                Fault::ApiUnavailable.word(),
                format!("the API server's reply holds {}", text::json_error(error)),
                Remedy::Retry,
            ),
            kube::Error::Service(inner) => match inner.downcast_ref::<Self>() {
                Some(own) => (own.reason, own.message.clone(), own.remedy),
                None => unreachable_server(error),
            },
            other => unreachable_server(other),
        };
        Self::new(reason, format!("cannot {attempt}: {cause}"), remedy)
    }

    /// Like [`Problem::kube`], for a conditional write to an object that was read: its absence is
    /// only news.
    pub fn kube_write(attempt: impl fmt::Display, error: &kube::Error) -> Self {
        let problem = Self::kube(attempt, error);
        if is_not_found(error) || names_another_uid(error) { problem.with_remedy(Remedy::Reread) } else { problem }
    }
}

fn unreachable_server(error: &kube::Error) -> (&'static str, String, Remedy) {
    let cause = text::root_cause(error);
    let message = format!("the API server is unreachable ({cause}); check its address and any NetworkPolicy");
    (Fault::ApiUnavailable.word(), message, Remedy::Retry)
}

fn refusal(status: &Status) -> (&'static str, String, Remedy) {
    let details = status.details.as_ref();
    match status.code {
        401 => (
            Fault::Unauthorized.word(),
            "the API server refuses the token (401); check the credentials".into(),
            Remedy::Retry,
        ),
        403 => (Fault::Forbidden.word(), denial(status), Remedy::Retry),
        404 => (
            Fault::NotFound.word(),
            "it, its namespace or its CRD does not exist (404); create that".into(),
            Remedy::Retry,
        ),
        409 => ("Stale", "it changed meanwhile (409)".into(), Remedy::Reread),
        413 => (Fault::Invalid.word(), "it is too large (413); make it smaller".into(), Remedy::Retry),
        // Admission webhooks and policies use these codes too, and they change without an edit.
        400 | 422 => {
            let causes = details.iter().flat_map(|details| &details.causes);
            let fields: Vec<_> = causes.map(|cause| cause.field.as_str()).filter(|field| !field.is_empty()).collect();
            let fix = match fields.as_slice() {
                [] => "check its fields and the cluster's admission policies".to_owned(),
                fields => format!("correct {}", text::cut(&fields.join(", "), 200)),
            };
            (Fault::Invalid.word(), format!("the API server finds it invalid ({}); {fix}", status.code), Remedy::Retry)
        }
        code => {
            let remedy = match details.map_or(0, |details| details.retry_after_seconds) {
                0 => Remedy::Retry,
                seconds => Remedy::RetryAfter(Duration::from_secs(seconds.into())),
            };
            (Fault::ApiUnavailable.word(), format!("the API server answered {code}; check its health and load"), remedy)
        }
    }
}

fn denial(status: &Status) -> String {
    let after = |start: &str| status.message.find(start).map(|at| text::cut(&status.message[at..], 400));
    if is_terminating(status) {
        "its namespace is being deleted (403)".to_owned()
    } else if status.message.contains("denied") {
        "an admission policy refuses it (403); allow it there".to_owned()
    } else if let Some(rule) = after("User \"") {
        format!("{rule} (403); grant that permission, as the chart's roles do")
    } else {
        "it is forbidden (403); check the controller's roles and the cluster's admission policies".to_owned()
    }
}

fn is_terminating(status: &Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

/// A patch that carries the UID of a since recreated object is refused as invalid, not as a conflict.
fn names_another_uid(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 422
        && status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.field == "metadata.uid"))
}

/// Whether Kubernetes answered 404.
pub fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// Whether a creation was refused because its namespace is being deleted, which is no error.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if is_terminating(status))
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(code: u16, message: &str) -> kube::Error {
        kube::Error::Api(Status::failure(message, "").with_code(code).boxed())
    }

    #[test]
    fn the_servers_message_is_not_passed_on() {
        for code in [400, 401, 403, 404, 409, 413, 422, 429, 500] {
            let problem = Problem::kube("write Secret a/b", &refused(code, "webhook denied User \"hunter2\""));
            assert!(problem.message.starts_with("cannot write Secret a/b: "));
            assert!(!problem.message.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_missing_permission_is_named() {
        let error = refused(403, "secrets is forbidden: User \"x\" cannot list resource \"secrets\"");
        assert!(Problem::kube("list", &error).message.contains("cannot list resource \"secrets\" (403); grant"));
    }

    #[test]
    fn a_vanished_object_is_only_news_to_a_conditional_write() {
        assert!(Problem::kube_write("patch", &refused(404, "")).is_stale());
        assert!(!Problem::kube("create", &refused(404, "")).is_stale());
    }
}
