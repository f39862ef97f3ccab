//! Object names, and the checks that keep a user's text from changing the meaning of a URL path.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::Problem;

/// The namespace and name of an object. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// A key from its parts, unchecked: see [`Key::check`].
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of an object.
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }

    /// Whether the object is in this namespace. `None` is the whole cluster.
    pub fn is_in(&self, scope: Option<&str>) -> bool {
        scope.is_none_or(|namespace| namespace == self.namespace)
    }

    /// Refuses a namespaced key that Kubernetes would refuse, before it enters a request path.
    pub fn check(&self) -> Result<(), Problem> {
        namespace(&self.namespace)
            .and_then(|_| name(&self.name))
            .map(drop)
            .map_err(|message| Problem::await_edit("InvalidName", message))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Checks a namespace's name. It has the shape of a clap value parser.
pub fn namespace(text: &str) -> Result<String, String> {
    if text.len() <= 63 && is_label(text) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{} is not a namespace name: use up to 63 lower-case letters, digits and inner '-'",
        crate::text::quoted(text)
    ))
}

/// Checks the name of a Secret or a like object. It has the shape of a clap value parser.
pub fn name(text: &str) -> Result<String, String> {
    if text.len() <= 253 && text.split('.').all(is_label) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{} is not an object name: use up to 253 lower-case letters, digits and inner '-' or '.'",
        crate::text::quoted(text)
    ))
}

fn is_label(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// An object's resourceVersion as a number, which orders the changes to one kind. 0 if there is none.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn metadata(namespace: &str, name: &str, version: u64) -> ObjectMeta {
        let [namespace, name, resource_version] = [namespace, name, &version.to_string()].map(|it| Some(it.to_owned()));
        ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() }
    }

    #[test]
    fn names_that_would_change_a_path_are_refused() {
        for bad in ["", "..", "../other", "a/b", "a?watch=1", "a%2Fb", "A", "a.", "-a", "a\n"] {
            assert!(Key::new("ci", bad).check().is_err(), "name {bad:?}");
            assert!(Key::new(bad, "ci").check().is_err(), "namespace {bad:?}");
        }
    }

    #[test]
    fn only_names_may_hold_dots() {
        assert!(Key::new("ci", "registry.example-1").check().is_ok());
        assert!(Key::new("c.i", "registry").check().is_err());
    }
}
