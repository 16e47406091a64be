//! Fetches the bundles that InstallPlans ask for.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bundle_schema::{Bundle, Reading};
use marline_catalog::UnreadBundle;
use marline_render::validate;
use marline_subscription::{BundleId, Fetched};
use tokio::task::spawn_blocking;

use super::reader::first_error;
use super::{CatalogStore, FIRST_RETRY, Puller};

/// Shorter than a catalog's, since an install is waiting.
const LAST_RETRY: Duration = Duration::from_secs(15);
/// A bundle that is not valid changes only if its tag is pushed again.
const INVALID_RETRY: Duration = Duration::from_secs(60);
/// For each catalog, so that one tenant's bundles keep no other's waiting.
const MAX_HELD_BYTES: usize = 256 << 20;

/// The bundles of one catalog that InstallPlans have asked for. A plan may need any number of them at once.
#[derive(Default)]
pub(super) struct Held(Vec<Weak<Bundle>>);

impl Held {
    fn admit(&mut self, bundle: Bundle, csv: &str) -> Fetched {
        self.0.retain(|held| held.strong_count() > 0);
        let held_bytes: usize = self.0.iter().filter_map(Weak::upgrade).map(|held| held.parsed_bytes).sum();
        if held_bytes + bundle.parsed_bytes > MAX_HELD_BYTES {
            return Fetched::Unavailable(format!(
                "cannot fetch {csv}: its catalog's bundles would take over {} MiB of memory; it is fetched once other \
                 InstallPlans have finished, or install its dependencies first",
                MAX_HELD_BYTES >> 20
            ));
        }
        let bundle = Arc::new(bundle);
        self.0.push(Arc::downgrade(&bundle));
        Fetched::Valid(bundle)
    }
}

impl CatalogStore {
    /// Tries until the bundle is there, and tells of each attempt.
    pub(crate) async fn fetch(&self, id: &BundleId, tell: impl Fn(Fetched)) {
        let mut retry = FIRST_RETRY;
        loop {
            let fetched = match self.pull(id).await {
                Ok((puller, read)) => {
                    // The lock also has one catalog's bundles parsed and checked one at a time.
                    let (mut held, csv) = (puller.held.lock_owned().await, id.csv.clone());
                    let admit =
                        move || check(read(), &csv).map_or_else(Fetched::Invalid, |bundle| held.admit(bundle, &csv));
                    let checked = spawn_blocking(admit).await;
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

    async fn pull(&self, id: &BundleId) -> Result<(Puller, UnreadBundle), String> {
        let unlisted = || format!("{} does not list it", id.catalog);
        let content = self.loaded(&id.catalog).and_then(|loaded| loaded.content.clone()).ok_or_else(unlisted)?;
        let listing =
            content.package(&id.package).and_then(|package| package.bundle(&id.csv)).ok_or_else(unlisted)?.clone();
        let puller = self.pullers().get(&id.catalog).cloned().ok_or_else(unlisted)?;
        let read: UnreadBundle = match (&listing.image, listing.objects) {
            (Some(image), _) => {
                let _turn = puller.pulls.acquire().await;
                self.registries.unread_bundle(image, &puller.access).await.map_err(|error| error.to_string())?
            }
            (None, Some(_)) => Box::new(move || content.inline_bundle(&listing).expect("it has objects")),
            (None, None) => return Err(format!("{} has neither its image nor its objects", id.catalog)),
        };
        Ok((puller, read))
    }
}

fn check(Reading { bundle, mut findings }: Reading, csv: &str) -> Result<Bundle, String> {
    findings.extend(bundle.iter().flat_map(validate::bundle));
    let why = match (bundle, first_error(&findings)) {
        (Ok(bundle), None) => match bundle.csv.metadata.name.as_deref().unwrap_or_default() {
            name if name == csv => return Ok(bundle),
            name => format!("its ClusterServiceVersion is named {name:?}; correct the catalog"),
        },
        (_, error) => error.unwrap_or_default(),
    };
    Err(format!("the bundle of {csv} cannot be installed: {why}"))
}

#[cfg(test)]
mod tests {
    use bundle_schema::Source;

    use super::*;

    #[test]
    fn a_bundle_waits_until_its_catalogs_others_leave_room() {
        let maps = r#"{"a":1},"#.repeat(1000);
        let text = format!(r#"{{"kind": "ClusterServiceVersion"}} {{"kind": "ConfigMap", "a": [{maps}1]}}"#);
        let bundle = Reading::of_source(Source { path: "a".into(), text }).bundle.unwrap();
        assert!(bundle.parsed_bytes > 1000 * 640, "{}", bundle.parsed_bytes);
        let (large, mut held) = (Bundle { parsed_bytes: MAX_HELD_BYTES / 2, ..bundle.clone() }, Held::default());

        let [first, second] = [large.clone(), large].map(|large| held.admit(large, "large"));

        assert!(matches!((&first, &second), (Fetched::Valid(_), Fetched::Valid(_))));
        assert!(matches!(held.admit(bundle.clone(), "a"), Fetched::Unavailable(why) if why.contains("256 MiB")));
        drop(first);
        assert!(matches!(held.admit(bundle, "a"), Fetched::Valid(_)));
    }
}
