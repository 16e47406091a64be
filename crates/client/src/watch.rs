//! What is watched, and the streams of changes.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::runtime::watcher::{self, Event};
use marline_model::{Key, Kind, Object, names};
use tracing::warn;

use crate::api::Api;
use crate::paths;
use crate::unread::{Raw, Unread};

const MANAGED: &str = "olm.managed=true";
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: &'a str,
    pub labels: &'a str,
    /// Empty for all.
    pub name: &'a str,
}

/// ServiceAccounts, RBAC and CRDs are not filtered: those that an admin made by hand carry no label, and meet a CSV's
/// requirements too. Nor are webhook configurations: one that lost its label would go on being called with an old CA.
pub const SOURCES: [Source; 24] = [
    Source::labelled(Kind::CSV, "!olm.copiedFrom"),
    Source::labelled(Kind::COPIED_CSV, "olm.copiedFrom"),
    Source::labelled(Kind::CONFIG_MAP, MANAGED),
    Source::labelled(Kind::DEPLOYMENT, MANAGED),
    Source { namespace: names::SYSTEM_NAMESPACE, ..Source::labelled(Kind::RECORD, names::RECORD_LABEL) },
    Source::labelled(Kind::REPLICA_SET, MANAGED),
    Source::labelled(Kind::SECRET, MANAGED),
    Source::labelled(Kind::SERVICE, MANAGED),
    Source::all(Kind::API_SERVICE),
    Source::all(Kind::CLUSTER_ROLE),
    Source::all(Kind::CLUSTER_ROLE_BINDING),
    Source::all(Kind::CRD),
    Source::all(Kind::INSTALL_PLAN),
    Source::all(Kind::MUTATING),
    Source::all(Kind::NAMESPACE),
    Source::all(Kind::OLM_CONFIG),
    Source::all(Kind::OPERATOR),
    Source::all(Kind::OPERATOR_CONDITION),
    Source::all(Kind::OPERATOR_GROUP),
    Source::all(Kind::ROLE),
    Source::all(Kind::ROLE_BINDING),
    Source::all(Kind::SERVICE_ACCOUNT),
    Source::all(Kind::SUBSCRIPTION),
    Source::all(Kind::VALIDATING),
];

/// Whether the cache is kept up to date for this kind.
pub fn is_followed(kind: Kind) -> bool {
    matches!(kind, Kind::POD | Kind::CATALOG_SOURCE) || SOURCES.iter().any(|source| source.kind == kind)
}

impl<'a> Source<'a> {
    /// How the controller watches a kind.
    pub fn of(kind: Kind) -> Self {
        SOURCES.into_iter().find(|source| source.kind == kind).unwrap_or(Self::all(kind))
    }

    pub const fn all(kind: Kind) -> Self {
        Self::labelled(kind, "")
    }

    const fn labelled(kind: Kind, labels: &'a str) -> Self {
        Self { kind, namespace: "", labels, name: "" }
    }

    pub fn named(key: &'a Key) -> Self {
        Self { namespace: &key.namespace, name: &key.name, ..Self::all(key.kind) }
    }

    /// Never ends: after an error it says so once, waits, and resumes or lists again.
    pub fn follow(self, api: &Api) -> BoxStream<'static, Event<Object>> {
        self.follow_unread(api).map(|event| read(event, Unread::cached)).boxed()
    }

    /// The same with nothing trimmed, for the content of a Secret or a ConfigMap.
    pub fn follow_whole(self, api: &Api) -> BoxStream<'static, Event<Object>> {
        self.stream::<false>(api).map(|event| read(event, Unread::whole)).boxed()
    }

    pub fn follow_unread(self, api: &Api) -> BoxStream<'static, Event<Unread>> {
        if paths::is_metadata_enough(self.kind) { self.stream::<true>(api) } else { self.stream::<false>(api) }
    }

    fn stream<const METADATA: bool>(self, api: &Api) -> BoxStream<'static, Event<Unread>> {
        let kind = self.kind;
        let objects: kube::Api<Raw<METADATA>> = match self.namespace {
            "" => kube::Api::all_with(api.client(), &paths::resource(kind)),
            namespace => kube::Api::namespaced_with(api.client(), namespace, &paths::resource(kind)),
        };
        let non_empty = |selector: &str| (!selector.is_empty()).then(|| selector.to_owned());
        let config = watcher::Config {
            label_selector: non_empty(self.labels),
            field_selector: non_empty(self.name).as_deref().map(paths::name_selector),
            ..Default::default()
        };
        let config = config.page_size(paths::page_size(kind));
        let start = Box::new(move || watcher::watcher(objects.clone(), config.clone()).boxed());
        let watch = Watch { kind, events: start(), start, failures: 0, failed_at: Instant::now() };
        stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed()
    }
}

fn read(event: Event<Unread>, decode: fn(&Unread) -> Object) -> Event<Object> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(unread) => Event::InitApply(decode(&unread)),
        Event::InitDone => Event::InitDone,
        Event::Apply(unread) => Event::Apply(decode(&unread)),
        Event::Delete(unread) => Event::Delete(decode(&unread)),
    }
}

type Events<const METADATA: bool> = BoxStream<'static, watcher::Result<Event<Raw<METADATA>>>>;

struct Watch<const METADATA: bool> {
    kind: Kind,
    start: Box<dyn Fn() -> Events<METADATA> + Send>,
    events: Events<METADATA>,
    /// In a row.
    failures: u32,
    failed_at: Instant,
}

impl<const METADATA: bool> Watch<METADATA> {
    async fn next(&mut self) -> Option<Event<Unread>> {
        let kind = self.kind;
        let read = |raw: Raw<METADATA>| raw.unread(kind);
        loop {
            let event = match self.events.next().await? {
                // A list that fails on a later page has not ended the trouble.
                Ok(Event::Init) => return Some(Event::Init),
                Ok(Event::InitApply(raw)) => return Some(Event::InitApply(read(raw))),
                Ok(Event::InitDone) => return Some(Event::InitDone),
                Ok(Event::Apply(raw)) => Event::Apply(read(raw)),
                Ok(Event::Delete(raw)) => Event::Delete(read(raw)),
                Err(error) => {
                    self.recover(&error).await;
                    continue;
                }
            };
            self.failures = 0;
            return Some(event);
        }
    }

    async fn recover(&mut self, error: &watcher::Error) {
        // A watch that resumes on a quiet kind shows it only by not failing.
        if self.failed_at.elapsed() > 3 * LAST_RETRY {
            self.failures = 0;
        }
        let is_expired = is_expired(error);
        if is_expired {
            // After some of these errors, kube's watcher would retry from the same resourceVersion for ever.
            self.events = (self.start)();
        } else if self.failures == 0 {
            complain(self.kind, error);
        }
        // A 410 needs no back-off: the API server is up, and after an outage every watch gets one.
        let delay = if is_expired { FIRST_RETRY } else { FIRST_RETRY * 2u32.pow(self.failures.min(8)) };
        (self.failures, self.failed_at) = (self.failures.saturating_add(1), Instant::now());
        // Without jitter, watches that got a 429 together would retry together, and get it again.
        let spread = RandomState::new().hash_one(self.kind) % 500;
        tokio::time::sleep(delay.min(LAST_RETRY) * (500 + spread as u32) / 1000).await;
    }
}

/// Whether the server cannot watch from the last resourceVersion seen: it is compacted away, or etcd was restored to
/// before it.
fn is_expired(error: &watcher::Error) -> bool {
    use watcher::Error::{WatchError, WatchFailed, WatchStartFailed};
    let (WatchError(status) | WatchStartFailed(kube::Error::Api(status)) | WatchFailed(kube::Error::Api(status))) =
        error
    else {
        return false;
    };
    status.code == 410 || status.message.contains("Too large resource version")
}

fn complain(kind: Kind, error: &watcher::Error) {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => {
            warn!("the cluster does not serve {}; run marline setup --crds-only, or apply deploy/crds", kind.plural);
        }
        _ => warn!("cannot watch {}, and keeps trying: {error}", kind.plural),
    }
}
