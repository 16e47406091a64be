//! Fetches the bundles that InstallPlans ask for.

use std::sync::Arc;
use std::time::Duration;

use bundle_schema::Reading;
use marline_render::validate;
use marline_subscription::{BundleId, Fetched};
use tokio::task::spawn_blocking;

use super::reader::first_error;
use super::{CatalogStore, FIRST_RETRY};

/// Shorter than a catalog's, since an install is waiting.
const LAST_RETRY: Duration = Duration::from_secs(15);
/// A bundle that is not valid changes only if its tag is pushed again.
const INVALID_RETRY: Duration = Duration::from_secs(60);

impl CatalogStore {
    /// Tries until the bundle is there, and tells of each attempt.
    pub(crate) async fn fetch(&self, id: &BundleId, tell: impl Fn(Fetched)) {
        let mut retry = FIRST_RETRY;
        loop {
            let fetched = match self.read(id).await {
                Ok(reading) => {
                    let csv = id.csv.clone();
                    let checked = spawn_blocking(move || check(reading, &csv)).await;
                    checked.unwrap_or_else(|_| Fetched::Invalid(format!("{} could not be checked", id.csv)))
                }
                Err(why) => Fetched::Unavailable(format!("cannot fetch {}: {why}", id.csv)),
            };
            let delay = match fetched {
                Fetched::Valid(_) => return tell(fetched),
                Fetched::Unavailable(_) => retry,
                Fetched::Invalid(_) => INVALID_RETRY,
            };
            tell(fetched);
            tokio::time::sleep(delay).await;
            retry = (retry * 2).min(LAST_RETRY);
        }
    }

    async fn read(&self, id: &BundleId) -> Result<Reading, String> {
        let unlisted = || format!("{} does not list it", id.catalog);
        let content = self.loaded(&id.catalog).and_then(|loaded| loaded.content.clone()).ok_or_else(unlisted)?;
        let listing =
            content.package(&id.package).and_then(|package| package.bundle(&id.csv)).ok_or_else(unlisted)?.clone();
        let Some(image) = &listing.image else {
            let inline = spawn_blocking(move || content.inline_bundle(&listing)).await.ok().flatten();
            return inline.ok_or_else(|| format!("{} has neither its image nor its objects", id.catalog));
        };
        let puller = self.pullers().get(&id.catalog).cloned().ok_or_else(unlisted)?;
        let _turn = puller.pulls.acquire().await;
        self.registries.bundle(image, &puller.access).await.map_err(|error| error.to_string())
    }
}

fn check(Reading { bundle, mut findings }: Reading, csv: &str) -> Fetched {
    findings.extend(bundle.iter().flat_map(validate::bundle));
    let why = match (bundle, first_error(&findings)) {
        (Ok(bundle), None) => match bundle.csv.metadata.name.as_deref().unwrap_or_default() {
            name if name == csv => return Fetched::Valid(Arc::new(bundle)),
            name => format!("its ClusterServiceVersion is named {name:?}; correct the catalog"),
        },
        (_, error) => error.unwrap_or_default(),
    };
    Fetched::Invalid(format!("the bundle of {csv} cannot be installed: {why}"))
}
