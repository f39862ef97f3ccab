//! Reading what one pass over a ManagedToken needs.

use std::collections::BTreeSet;

use common::secret::{self, Owner};
use common::{Key, Problem};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::api::{self, KIND, Managed};
use crate::context::Context;
use crate::credentials::Credentials;
use crate::order::Order;
use crate::output::Token;

/// What a pass has read.
pub struct Observed<'a> {
    pub owner: Owner,
    pub object: &'a Managed,
    /// `None` if the ManagedToken is deleted, or its spec cannot be decoded.
    pub order: Option<Result<Order<'a>, Problem>>,
    pub output: Option<Secret>,
    /// The token in that Secret.
    pub placed: Option<Token>,
    /// The Secrets that may bear its mark, and are not to stay outputs.
    pub former: Vec<(Key, Option<Secret>)>,
}

/// Reads the Secrets of `object`, among them those of the names that were `written` for it.
pub async fn observe<'a>(context: &Context, object: &'a Managed, written: &[String]) -> Result<Observed<'a>, Problem> {
    let (client, key) = (&context.process().client, Key::of(&object.metadata));
    let (owner, mut former) = (Owner::new(KIND, key.clone()), marked(context, &key, written));
    let (mut output, mut order) = (None, None);
    if let Some(spec) = &object.spec {
        let input = spec.input(&key);
        if object.is_deleted() {
            former.insert(spec.output(&key));
        } else if input == spec.output(&key) {
            order = Some(Err(api::invalid("credentialsSecret is also the output; set secret.name to another Secret")));
        } else {
            former.remove(&spec.output(&key));
            output = context.reads().secret(client, &key, &spec.output(&key)).await?;
            let secret = context.reads().secret(client, &key, &input).await?;
            let credentials = Credentials { key: &input, secret: secret.as_ref() };
            order = Some(Order::new(spec, object.refresh_request(), context.issuers().allowed(), &credentials));
        }
        // An earlier output may have come to hold the credentials.
        former.remove(&input);
    }
    let placed = output.as_ref().and_then(|secret| Token::find(secret, &owner));
    Ok(Observed { owner, object, order, output, placed, former: read_all(client, former).await? })
}

/// The Secrets that may bear the mark of the ManagedToken `key`.
pub fn marked(context: &Context, key: &Key, written: &[String]) -> BTreeSet<Key> {
    let mirrored = &context.mirrors().marked;
    let mirrored = mirrored.select(Some(&key.namespace), |secret, owner| (**owner == key.name).then(|| secret.clone()));
    written.iter().map(|name| Key::new(&key.namespace, name)).chain(mirrored).collect()
}

async fn read_all(client: &kube::Client, keys: BTreeSet<Key>) -> Result<Vec<(Key, Option<Secret>)>, Problem> {
    let mut secrets = Vec::new();
    for key in keys.into_iter().filter(|key| key.check().is_ok()) {
        secrets.push((key.clone(), secret::get(client, &key).await?));
    }
    Ok(secrets)
}

/// Makes sure that the mirror is not behind. A late watch could otherwise have a pass bring back
/// the Secret of a deleted ManagedToken, or delete the one that a newer spec names.
pub async fn confirm(context: &Context, object: &Managed) -> Result<(), Problem> {
    let key = Key::of(&object.metadata);
    let live = Api::<Managed>::namespaced(context.process().client.clone(), &key.namespace).get(&key.name).await;
    let live = live.map_err(|error| Problem::kube_write(format_args!("read {KIND} {key}"), &error))?;
    let is_same = context.take_in(live).metadata.resource_version == object.metadata.resource_version;
    if is_same { Ok(()) } else { Err(Problem::stale(format_args!("{KIND} {key}"))) }
}
