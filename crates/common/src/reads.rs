//! Which objects each pass read, and at which version, so that only real news brings another pass.
//!
//! The echo of our own write often arrives before its reply. So what is heard during a pass is
//! judged when the pass ends.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Mutex;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;

use crate::ahead::{Ahead, Shelf};
use crate::queue::Queue;
use crate::watch::Change;
use crate::{Key, Problem, key, lock, secret};

/// The version of a change that no read can have seen.
const UNSEEN: u64 = u64::MAX;
/// A change that concerns more passes than this is bulk work.
const FEW: usize = 8;

/// A kind, and an object of it.
type Input = (Cow<'static, str>, Key);

/// What the latest pass of each job `J` read. [`crate::operate`] starts each pass with a clean record,
/// so a pass that reads nothing leaves nothing here.
pub struct Reads<J> {
    queue: Queue<J>,
    ahead: Ahead<J>,
    state: Mutex<State<J>>,
}

struct State<J> {
    inputs: BTreeMap<J, Vec<Input>>,
    readers: BTreeMap<Input, Vec<Reader<J>>>,
    running: BTreeSet<J>,
}

struct Reader<J> {
    job: J,
    /// Zero if the object was absent.
    read: u64,
    heard: u64,
    /// Whether the list under way has shown the object.
    listed: bool,
}

impl<J> Default for State<J> {
    fn default() -> Self {
        Self { inputs: BTreeMap::new(), readers: BTreeMap::new(), running: BTreeSet::new() }
    }
}

fn input<K: Resource<DynamicType = ()>>(key: Key) -> Input {
    (K::kind(&()), key)
}

impl<J: Clone + Ord + Display> Reads<J> {
    /// A record that asks `queue` for the passes.
    pub fn new(queue: Queue<J>) -> Self {
        Self { ahead: Ahead::new(queue.clone()), queue, state: Mutex::default() }
    }

    /// That queue.
    pub fn queue(&self) -> &Queue<J> {
        &self.queue
    }

    /// The passes that wait for a list, and what it has brought them.
    pub fn ahead(&self) -> &Ahead<J> {
        &self.ahead
    }

    /// Asks for a pass as bulk work, which needs the Secret `key` of `shelf`. If many do, [`Ahead::run`]
    /// lists that.
    pub fn wake_ahead(&self, job: J, shelf: Shelf, key: Key) {
        let is_running = lock(&self.state).running.contains(&job);
        if is_running { self.queue.add_bulk(job) } else { self.ahead.wake(job, shelf, key) }
    }

    /// Adds an input to the running pass. Call it before the read, so that no change falls in between.
    pub fn depend<K: Resource<DynamicType = ()>>(&self, job: &J, key: &Key) {
        let (state, input) = (&mut *lock(&self.state), input::<K>(key.clone()));
        let inputs = state.inputs.entry(job.clone()).or_insert_with(|| Vec::with_capacity(2));
        if !inputs.contains(&input) {
            inputs.push(input.clone());
            let readers = state.readers.entry(input).or_insert_with(|| Vec::with_capacity(1));
            let place = readers.partition_point(|reader| reader.job < *job);
            readers.insert(place, Reader { job: job.clone(), read: 0, heard: 0, listed: false });
        }
    }

    /// Records the version of an input that was read or written.
    pub fn saw<K: Resource<DynamicType = ()>>(&self, job: &J, metadata: &ObjectMeta) {
        if let Some(reader) = lock(&self.state).reader(job, &input::<K>(Key::of(metadata))) {
            reader.read = key::version(metadata);
        }
    }

    /// Reads a Secret as an input of the running pass.
    pub async fn secret(&self, client: &kube::Client, job: &J, key: &Key) -> Result<Option<Secret>, Problem> {
        self.depend::<Secret>(job, key);
        let found = secret::get(client, key).await?;
        found.iter().for_each(|secret| self.saw::<Secret>(job, &secret.metadata));
        Ok(found)
    }

    /// Whether any pass depends on this object, so that [`Reads::hear`] looks after its changes.
    pub fn is_input<K: Resource<DynamicType = ()>>(&self, key: &Key) -> bool {
        lock(&self.state).readers.contains_key(&input::<K>(key.clone()))
    }

    /// Takes in what a watch reports, and asks for the passes that it is news to.
    pub fn hear<K: Resource<DynamicType = ()>>(&self, change: &Change<'_, K>) {
        let State { readers, running, .. } = &mut *lock(&self.state);
        let tell = |reader: &mut Reader<J>, version: u64, in_bulk: bool| {
            reader.heard = reader.heard.max(version);
            if reader.heard > reader.read && !running.contains(&reader.job) {
                if in_bulk { self.queue.add_bulk(reader.job.clone()) } else { self.queue.add(reader.job.clone()) }
            }
        };
        match change {
            Change::Listed(object) | Change::Applied(object) | Change::Deleted(object) => {
                let Some(readers) = readers.get_mut(&input::<K>(Key::of(object.meta()))) else { return };
                let (version, are_many) = (key::version(object.meta()), readers.len() > FEW);
                for reader in readers {
                    match change {
                        // In a list an older version is news too: etcd may have been restored.
                        Change::Listed(_) if version != reader.read => tell(reader, UNSEEN, true),
                        Change::Listed(_) => reader.listed = true,
                        _ => tell(reader, version, are_many),
                    }
                }
            }
            Change::ListStarted(scope) | Change::ListDone(scope) => {
                let first = input::<K>(Key::new(scope.unwrap_or_default(), ""));
                let within = readers.range_mut(&first..).take_while(|(it, _)| it.0 == first.0 && it.1.is_in(*scope));
                for reader in within.flat_map(|(_, readers)| readers) {
                    let is_missing = !std::mem::take(&mut reader.listed) && reader.read != 0;
                    if is_missing && matches!(change, Change::ListDone(_)) {
                        tell(reader, UNSEEN, true);
                    }
                }
            }
        }
    }

    /// Whether an input has changed since the pass read it.
    pub fn is_overtaken(&self, job: &J) -> bool {
        let mut state = lock(&self.state);
        let inputs = state.inputs.get(job).cloned().unwrap_or_default();
        inputs.iter().any(|input| state.reader(job, input).is_some_and(|reader| reader.heard > reader.read))
    }

    pub(crate) fn begin(&self, job: &J) {
        let state = &mut *lock(&self.state);
        state.running.insert(job.clone());
        for input in state.inputs.remove(job).unwrap_or_default() {
            let Some(readers) = state.readers.get_mut(&input) else { continue };
            let _ = readers.binary_search_by(|reader| reader.job.cmp(job)).map(|place| readers.remove(place));
            if readers.is_empty() {
                state.readers.remove(&input);
            }
        }
    }

    pub(crate) fn end(&self, job: &J) {
        lock(&self.state).running.remove(job);
        self.ahead.end(job);
        if self.is_overtaken(job) {
            self.queue.add(job.clone());
        }
    }

    /// Forgets every pass, here and in the queue, which takes no more unless it is `open`.
    pub(crate) fn reset(&self, open: bool) {
        *lock(&self.state) = State::default();
        self.ahead.reset(open);
        self.queue.reset(open);
    }
}

impl<J: Ord> State<J> {
    fn reader(&mut self, job: &J, input: &Input) -> Option<&mut Reader<J>> {
        let readers = self.readers.get_mut(input)?;
        let place = readers.binary_search_by(|reader| reader.job.cmp(job)).ok()?;
        readers.get_mut(place)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ServiceAccount;

    use super::*;
    use crate::key::tests::metadata;

    fn secret(version: u64) -> Secret {
        Secret { metadata: metadata("a", "secret", version), ..Secret::default() }
    }

    /// A pass that reads or writes version 7, while the watch reports `meanwhile`.
    fn after_a_pass(meanwhile: u64) -> Reads<u8> {
        let reads = Reads::new(Queue::default());
        reads.begin(&1);
        reads.depend::<Secret>(&1, &Key::new("a", "secret"));
        reads.hear(&Change::Applied(secret(meanwhile)));
        assert!(reads.queue.is_idle());
        reads.saw::<Secret>(&1, &secret(7).metadata);
        reads.end(&1);
        reads
    }

    #[test]
    fn the_echo_of_a_write_is_no_news_whenever_it_arrives() {
        assert!(!after_a_pass(8).queue.is_idle());
        let reads = after_a_pass(7);
        reads.hear(&Change::Applied(secret(7)));
        reads.hear(&Change::Applied(ServiceAccount { metadata: secret(8).metadata, ..ServiceAccount::default() }));
        assert!(reads.queue.is_idle());
        reads.hear(&Change::Applied(secret(8)));
        assert!(!reads.queue.is_idle());
        reads.begin(&1);
        assert!(lock(&reads.state).readers.is_empty());
    }

    #[test]
    fn a_list_is_news_if_it_lacks_the_object_or_holds_any_other_version() {
        for (listed, is_news) in [(Some(7), false), (Some(3), true), (Some(8), true), (None, true)] {
            let reads = after_a_pass(7);
            reads.hear::<Secret>(&Change::ListStarted(None));
            listed.into_iter().for_each(|version| reads.hear(&Change::Listed(secret(version))));
            reads.hear::<Secret>(&Change::ListDone(None));
            assert_eq!(reads.queue.is_idle(), !is_news, "{listed:?}");
        }
    }
}
