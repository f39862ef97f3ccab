//! The requests of a command: read one RemoteSecret, create an upload, and wait for what becomes of it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use common::secret::Data;
use common::{Key, Problem, key};
use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{Event, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Api, ListParams, PostParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::sleep;

use crate::api::{RemoteSecret, Strings};
use crate::names;
use crate::route::Barrier;

const POLL: Duration = Duration::from_millis(300);
const DEADLINE: Duration = Duration::from_secs(30);

/// Which RemoteSecret a command is about.
#[derive(Args)]
pub struct Target {
    /// The RemoteSecret
    #[arg(value_parser = name)]
    name: String,
    /// Its namespace [default: the context's]
    #[arg(long, short, value_name = "NS", value_parser = key::namespace)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// [default: KUBECONFIG, else ~/.kube/config, else the Pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// As `kubectl get --output name` prints it, too.
fn name(text: &str) -> Result<String, String> {
    key::name(text.split_once('/').filter(|(kind, _)| kind.starts_with("remotesecret")).map_or(text, |(_, name)| name))
}

pub struct Tenant {
    client: Client,
    key: Key,
}

impl Tenant {
    pub async fn connect(target: Target, namespace: Option<String>) -> Result<Self> {
        let options = KubeConfigOptions { context: target.context, ..KubeConfigOptions::default() };
        // The loader's errors may quote the kubeconfig.
        let config = match (target.kubeconfig.map(Kubeconfig::read_from), &options.context) {
            (Some(Ok(file)), _) => Config::from_custom_kubeconfig(file, &options).await.ok(),
            (Some(Err(_)), _) => None,
            (None, Some(_)) => Config::from_kubeconfig(&options).await.ok(),
            (None, None) => Config::infer().await.ok(),
        };
        let fix = "check KUBECONFIG, --kubeconfig and --context against `kubectl config get-contexts`";
        let mut config = config.with_context(|| format!("the kubeconfig or its context cannot be read; {fix}"))?;
        (config.connect_timeout, config.read_timeout, config.default_retry) = (Some(DEADLINE), Some(DEADLINE), false);
        let key = Key::new(target.namespace.or(namespace).unwrap_or(config.default_namespace.clone()), target.name);
        key.check()?;
        let client =
            Client::try_from(config).map_err(|_| anyhow!("the kubeconfig's login fails; try it with kubectl"))?;
        Ok(Self { client, key })
    }

    pub async fn existing(&self) -> Result<RemoteSecret> {
        self.read()
            .await?
            .0
            .with_context(|| format!("RemoteSecret {} does not exist; check its name and --namespace", self.key))
    }

    /// Uploads, and returns what to tell the caller once the receipt is there.
    pub async fn upload(&self, data: Data, mut annotations: Strings, patience: Duration) -> Result<String> {
        let (Key { namespace, name }, (before, version)) = (&self.key, self.read().await?);
        let mut conditions = before.iter().flat_map(|it| &it.status).flat_map(|status| &status.conditions);
        if let Some(condition) = conditions.find(|it| it.reason == Barrier::NotEnrolled.word()) {
            eprintln!("waiting: {}", condition.message);
        }
        // Only a full upload has no annotations so far. It needs the RemoteSecret's type, or creates one.
        let type_ = match (&before, annotations.is_empty()) {
            (None, false) => bail!("RemoteSecret {} does not exist; check its name and --namespace", self.key),
            (before, is_full) => {
                before.as_ref().filter(|_| is_full).map(|it| it.spec.secret.type_or_default().to_owned())
            }
        };
        annotations.insert(names::REMOTE_SECRET_NAME.to_owned(), name.clone());
        annotations.extend(self.caller().await.map(|caller| (names::UPLOADED_BY.to_owned(), caller)));
        let metadata = ObjectMeta {
            generate_name: Some(format!("{}-upload-", name[..name.len().min(48)].trim_end_matches(['-', '.']))),
            labels: Some([(names::UPLOAD.to_owned(), names::UPLOAD_VALUE.to_owned())].into()),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        let data = Some(data.into_iter().map(|(name, value)| (name, ByteString(value))).collect());
        let upload = Secret { metadata, data, type_, ..Secret::default() };
        let created = Api::namespaced(self.client.clone(), namespace).create(&PostParams::default(), &upload).await;
        let upload =
            created.map_err(|error| Problem::kube(format_args!("create an upload in {namespace}"), &error))?.metadata;
        let upload_key = Key::of(&upload);
        let resource = tokio::select! {
            resource = self.receipt(&upload, version) => resource,
            cause = self.rejection(&upload) => bail!("upload {upload_key} is rejected, and nothing has changed: {cause}"),
            () = sleep(patience) => bail!(
                "upload {upload_key} has no receipt yet. It stays, and is stored as soon as the controller can; \
                 see `kubectl describe remotesecret {name} --namespace {namespace}`"
            ),
        };
        let history = resource.status.unwrap_or_default().history;
        let made = history.iter().find(|entry| entry.upload == upload_key.name).map(ToString::to_string);
        let stored = if history.is_empty() { "stored" } else { "it already had that data" };
        let verb = if before.is_none() { " is new, and has no targets yet" } else { "" };
        Ok(format!("RemoteSecret {}{verb}: {}", self.key, made.as_deref().unwrap_or(stored)))
    }

    /// The RemoteSecret, and the version from which to watch it.
    async fn read(&self) -> Result<(Option<RemoteSecret>, String), Problem> {
        let list = self.resources().list(&ListParams::default().fields(&self.selector())).await;
        let mut list = list.map_err(|error| Problem::kube(format_args!("read RemoteSecret {}", self.key), &error))?;
        Ok((list.items.pop(), list.metadata.resource_version.unwrap_or_default()))
    }

    /// The caller's name, as the API server sees it. Without it the upload is still worth trying.
    async fn caller(&self) -> Option<String> {
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
        review.ok()?.status?.user_info?.username
    }

    /// Waits for the receipt. It takes a watch, since that of the next upload may follow within moments.
    async fn receipt(&self, upload: &ObjectMeta, mut version: String) -> RemoteSecret {
        let has_receipt = |resource: &RemoteSecret| {
            resource.status.as_ref().is_some_and(|status| {
                status.last_upload.as_ref().is_some_and(|receipt| upload.uid.as_ref() == Some(&receipt.uid))
                    || status.history.iter().any(|entry| upload.name.as_ref() == Some(&entry.upload))
            })
        };
        loop {
            if let Ok(events) = self.resources().watch(&WatchParams::default().fields(&self.selector()), &version).await
            {
                let mut events = std::pin::pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    if let WatchEvent::Added(resource) | WatchEvent::Modified(resource) = event
                        && has_receipt(&resource)
                    {
                        return resource;
                    }
                }
            }
            sleep(POLL).await;
            match self.read().await {
                Ok((Some(resource), _)) if has_receipt(&resource) => return resource,
                Ok((_, listed)) => version = listed,
                Err(_) => {}
            }
        }
    }

    /// Waits until the upload's Event says that it is rejected, and returns why. Other delays are passed on.
    async fn rejection(&self, upload: &ObjectMeta) -> String {
        let (events, mut told) = (Api::<Event>::namespaced(self.client.clone(), &self.key.namespace), String::new());
        loop {
            sleep(POLL).await;
            let news = match events.get_opt(upload.name.as_deref().unwrap_or_default()).await {
                Ok(Some(event)) if names::annotation(&event.metadata, names::REJECTED).is_some() => {
                    return event.message.unwrap_or_default();
                }
                Ok(event) => event.and_then(|event| event.message),
                Err(error) => Some(Problem::kube("read the upload's Event", &error).message),
            };
            if let Some(news) = news.filter(|news| *news != told) {
                eprintln!("waiting: {news}");
                told = news;
            }
        }
    }

    fn resources(&self) -> Api<RemoteSecret> {
        Api::namespaced(self.client.clone(), &self.key.namespace)
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.key.name)
    }
}
