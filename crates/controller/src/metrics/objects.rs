//! OLM's gauges, under its names and labels.

use marline_model::typed::{CatalogSource, Csv, Typed};
use marline_model::{Cache, Index, Kind, Phase};

use super::page::Page;

pub fn describe(cache: &Cache, page: &mut Page) {
    let all = |kind| cache.scan(kind, Index::All);
    let counts = [
        ("csv_count", Kind::CSV),
        ("install_plan_count", Kind::INSTALL_PLAN),
        ("subscription_count", Kind::SUBSCRIPTION),
        ("catalog_source_count", Kind::CATALOG_SOURCE),
    ];
    for (name, kind) in counts {
        page.gauge(name, &format!("How many {}s there are.", kind.name)).add(&[], cache.keys(kind, "").len() as f64);
    }

    let mut ready = page.gauge("catalogsource_ready", "Whether the catalog's state is READY.");
    for catalog in all(Kind::CATALOG_SOURCE) {
        let is_ready = CatalogSource::of(&catalog).state() == CatalogSource::READY;
        ready.add(&[("name", catalog.name()), ("namespace", catalog.namespace())], is_ready.into());
    }

    let mut others = Vec::new();
    let mut succeeded = page.gauge("csv_succeeded", "Whether the CSV's phase is Succeeded.");
    for csv in all(Kind::CSV) {
        let csv = Csv::of(&csv);
        let has_succeeded = csv.is_in(Phase::Succeeded);
        succeeded.add(&identity(csv), has_succeeded.into());
        let [name, namespace, version] = identity(csv);
        let labels = [name, namespace, ("phase", csv.phase_text()), ("reason", csv.reason_text()), version];
        others.extend((!has_succeeded).then(|| labels.map(|(label, value)| (label, value.to_owned()))));
    }
    let mut abnormal = page.gauge("csv_abnormal", "1 for each CSV in another phase than Succeeded.");
    for labels in &others {
        abnormal.add(&labels.each_ref().map(|(label, value)| (*label, value.as_str())), 1.0);
    }
}

fn identity(csv: &Csv) -> [(&'static str, &str); 3] {
    [("name", csv.name()), ("namespace", csv.namespace()), ("version", csv.version_text())]
}
