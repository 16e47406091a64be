//! OLM's gauges, under its names and labels.

use marline_plan::json::Json;
use marline_plan::model::{Cache, Index, Kind, Object};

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
        let is_ready = catalog["status"]["connectionState"]["lastObservedState"] == "READY";
        ready.add(&[("name", catalog.name()), ("namespace", catalog.namespace())], is_ready.into());
    }

    let mut others = Vec::new();
    let mut succeeded = page.gauge("csv_succeeded", "Whether the CSV's phase is Succeeded.");
    for csv in all(Kind::CSV) {
        let has_succeeded = csv["status"]["phase"] == "Succeeded";
        succeeded.add(&identity(&csv), has_succeeded.into());
        let ([name, namespace, version], status) = (identity(&csv), |field| (field, csv["status"][field].text()));
        let labels = [name, namespace, status("phase"), status("reason"), version];
        others.extend((!has_succeeded).then(|| labels.map(|(label, value)| (label, value.to_owned()))));
    }
    let mut abnormal = page.gauge("csv_abnormal", "1 for each CSV in another phase than Succeeded.");
    for labels in &others {
        abnormal.add(&labels.each_ref().map(|(label, value)| (*label, value.as_str())), 1.0);
    }
}

fn identity(csv: &Object) -> [(&'static str, &str); 3] {
    [("name", csv.name()), ("namespace", csv.namespace()), ("version", csv["spec"]["version"].text())]
}
