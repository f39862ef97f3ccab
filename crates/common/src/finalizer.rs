//! Conditional changes to a resource's finalizers. Other parties' finalizers stay.

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Key, Problem, guard, watch};

/// Adds those of `names` that are missing. Returns the new object, or `None` if nothing was missing.
pub async fn add<K>(client: &kube::Client, object: &K, names: &[&str]) -> Result<Option<K>, Problem>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let mut finalizers = held(object);
    finalizers.extend(names.iter().filter(|name| !held(object).contains(name)));
    set(client, object, finalizers).await
}

/// Removes those of `names` that are there. Returns the new object, or `None` if none was.
pub async fn remove<K>(client: &kube::Client, object: &K, names: &[&str]) -> Result<Option<K>, Problem>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    set(client, object, held(object).into_iter().filter(|name| !names.contains(name)).collect()).await
}

/// The finalizers on an object.
pub fn held<K: Resource>(object: &K) -> Vec<&str> {
    object.meta().finalizers.iter().flatten().map(String::as_str).collect()
}

async fn set<K>(client: &kube::Client, object: &K, finalizers: Vec<&str>) -> Result<Option<K>, Problem>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    if finalizers == held(object) {
        return Ok(None);
    }
    let patch = json!({"metadata": {"resourceVersion": object.meta().resource_version, "finalizers": finalizers}});
    let result = guard::patch(client, &guard::path_of(object), "application/merge-patch+json", &patch).await;
    result.map(|object| Some(watch::slim(object))).map_err(|error| {
        Problem::kube_write(format_args!("set the finalizers of {} {}", K::kind(&()), Key::of(object.meta())), &error)
    })
}
