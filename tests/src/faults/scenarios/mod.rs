//! The scenarios of the sweep, by controller.

mod bridge_installation;
mod other_cluster;
mod pullsecret_merger;
mod timers;
mod tls_storage;
mod token_refresher;
mod token_sources;
mod upload_ingester;
mod upload_stores;

pub fn all() -> Vec<super::Scenario> {
    [
        token_refresher::all(),
        token_sources::all(),
        upload_ingester::all(),
        upload_stores::all(),
        pullsecret_merger::all(),
        bridge_installation::all(),
        tls_storage::all(),
        timers::all(),
        other_cluster::all(),
    ]
    .concat()
}
