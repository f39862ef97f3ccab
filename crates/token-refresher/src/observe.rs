//! Reading what one pass over a ManagedToken needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use common::ending::Ending;
use common::secret::{self, Owner};
use common::{Key, Problem};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::api::{self, KIND, Managed};
use crate::context::{Context, Mirrors};
use crate::credentials::Credentials;
use crate::order::Order;
use crate::output::Token;

/// What a pass has read.
pub struct Observed<'a> {
    pub owner: Owner,
    pub object: &'a Managed,
    /// What becomes of its Secrets, if it is deleted.
    pub ending: Option<Ending>,
    /// Whether the API server has removed it already.
    pub is_gone: bool,
    /// `None` if the ManagedToken is deleted, or its spec cannot be decoded.
    pub order: Option<Result<Order<'a>, Problem>>,
    pub output: Option<Secret>,
    /// The token in that Secret.
    pub placed: Option<Token>,
    /// The Secrets that may bear its mark, and are not to stay outputs.
    pub former: Vec<(Key, Option<Secret>)>,
}

/// The ManagedToken `key` if there is work to do for it, and whether it is gone with its clean-up still owed.
pub fn resource(context: &Context, key: &Key) -> Option<(Arc<Managed>, bool)> {
    let Mirrors { tokens, endings, .. } = context.mirrors();
    let Some(live) = tokens.get(key).filter(|object| object.is_held() || !object.is_deleted()) else {
        return endings.vanished(key).map(|last| (Arc::new(last), true));
    };
    // Whatever a predecessor left bears the same mark.
    endings.settled(key);
    Some((live, false))
}

/// Reads the Secrets of `object`, among them those of the names that were `written` for it.
pub async fn observe<'a>(
    context: &Context,
    object: &'a Managed,
    is_gone: bool,
    written: &[String],
) -> Result<Observed<'a>, Problem> {
    let (client, key) = (&context.process().client, Key::of(&object.metadata));
    let (owner, mut former) = (Owner::new(KIND, key.clone()), marked(context, &key, written));
    let ending =
        if is_gone || object.is_deleted() { Some(context.mirrors().endings.of(&object.metadata).await?) } else { None };
    let (mut output, mut order) = (None, None);
    if let Some(spec) = &object.spec {
        let input = spec.input(&key);
        if ending.is_some() {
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
    Ok(Observed { owner, object, ending, is_gone, order, output, placed, former: read_all(client, former).await? })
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
pub async fn confirm(context: &Context, observed: &Observed<'_>) -> Result<(), Problem> {
    let key = &observed.owner.key;
    let live = Api::<Managed>::namespaced(context.process().client.clone(), &key.namespace).get_opt(&key.name).await;
    let live = live.map_err(|error| Problem::kube(format_args!("read {KIND} {key}"), &error))?;
    let version = live.and_then(|live| context.take_in(live).metadata.resource_version);
    let expected = observed.object.metadata.resource_version.as_ref().filter(|_| !observed.is_gone);
    if version.as_ref() == expected { Ok(()) } else { Err(Problem::stale(format_args!("{KIND} {key}"))) }
}
