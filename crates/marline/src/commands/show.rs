use marline_model::text;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use marline_controller::packages::FAULT_ANNOTATION;
use marline_plan::json::Json;
use marline_plan::names;
use serde_json::Value;

use crate::cluster::Connection;
use crate::output::{self, Format};
use crate::packages::{Scope, catalog_of, default_channel, name_of};

#[derive(clap::Args)]
pub struct Args {
    package: String,
    /// The CatalogSource to read, where several offer the package [default: the most preferred]
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with = "catalog")]
    source: Option<String>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let mut offers = args.scope.find(connection, Some(&args.package)).await?;
    let is_chosen = |offer: &Value| {
        args.source
            .as_ref()
            .is_none_or(|source| offer["status"]["catalogSource"] == *source || catalog_of(offer) == *source)
    };
    let chosen = offers.iter().position(is_chosen).with_context(|| {
        format!(
            "that source does not offer {}; it is in {}",
            args.package,
            text::listing(offers.iter().map(catalog_of))
        )
    })?;
    let manifest = offers.remove(chosen);
    if let Some(Format::Json) = args.output {
        output::json(&manifest);
        return Ok(());
    }

    output::table(&facts(&manifest, &offers))?;
    output::say("");
    let csv = &default_channel(&manifest)["currentCSVDesc"];
    let description = csv["description"].text().trim().lines().map(|line| line.replace('\t', "    "));
    output::section("Description", &description.collect::<Vec<_>>());
    output::section("Provided APIs", &provided_apis(csv));
    output::section("Deprecations", &deprecations(&manifest["status"]));
    for (index, channel) in manifest["status"]["channels"].items().iter().enumerate() {
        let name = channel["name"].text();
        let default = if manifest["status"]["defaultChannel"] == name { " (default)" } else { "" };
        let head = match channel["currentCSV"].text() {
            "" => "which has no single head".to_owned(),
            head => format!("head {head}"),
        };
        if index > 0 {
            output::say("");
        }
        output::say(&format!("Channel {name}{default}, {head}:"));
        output::table(&graph(channel))?;
    }
    Ok(())
}

fn facts(manifest: &Value, others: &[Value]) -> Vec<Vec<String>> {
    let (status, csv) = (&manifest["status"], &default_channel(manifest)["currentCSVDesc"]);
    let modes = csv["installModes"].items().iter().filter(|mode| mode["supported"] == true);
    let facts = [
        ("Package", name_of(manifest).to_owned()),
        ("Display name", csv["displayName"].text().to_owned()),
        ("Provider", status["provider"]["name"].text().to_owned()),
        ("Catalog", catalog_of(manifest)),
        ("Also in", others.iter().map(catalog_of).collect::<Vec<_>>().join(", ")),
        ("Default channel", status["defaultChannel"].text().to_owned()),
        ("Version", csv["version"].text().to_owned()),
        ("Install modes", modes.map(|mode| mode["type"].text()).collect::<Vec<_>>().join(", ")),
        ("Not installable", manifest["metadata"]["annotations"][FAULT_ANNOTATION].text().to_owned()),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| vec![format!("{name}:"), fact]).collect()
}

/// OLM's server has no `providedAPIs`, and a catalog may have no descriptions.
fn provided_apis(csv: &Value) -> Vec<String> {
    let lists =
        [&csv["providedAPIs"], &csv["customresourcedefinitions"]["owned"], &csv["apiservicedefinitions"]["owned"]];
    let apis = lists.into_iter().flat_map(Json::items).map(|api| {
        let group = api["group"].as_str().unwrap_or(names::group_of_crd(api["name"].text()));
        format!("{}.{group}/{}", api["kind"].text(), api["version"].text())
    });
    apis.collect::<BTreeSet<_>>().into_iter().collect()
}

fn deprecations(status: &Value) -> Vec<String> {
    let channels = status["channels"].items();
    let entries = channels.iter().flat_map(|channel| channel["entries"].items());
    let parts = [("the package".to_owned(), status)]
        .into_iter()
        .chain(channels.iter().map(|channel| (format!("channel {}", channel["name"].text()), channel)))
        .chain(entries.map(|entry| (entry["name"].text().to_owned(), entry)));
    let mut lines = Vec::new();
    for (name, part) in parts.filter(|(_, part)| !part["deprecation"].is_null()) {
        let words: Vec<_> = part["deprecation"]["message"].text().split_whitespace().collect();
        let line = format!("{name}: {}", words.join(" "));
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// A row for each release, with the edges that lead to it.
fn graph(channel: &Value) -> Vec<Vec<String>> {
    let row = |entry: &Value| {
        let edges = [
            ("", entry["replaces"].text().to_owned()),
            ("skipping ", entry["skips"].texts().collect::<Vec<_>>().join(", ")),
            ("any version in ", entry["skipRange"].text().to_owned()),
        ];
        let edges = edges.into_iter().filter(|(_, from)| !from.is_empty()).map(|(how, from)| format!("{how}{from}"));
        let edges = Some(edges.collect::<Vec<_>>().join("; ")).filter(|edges| !edges.is_empty());
        let mark = if entry["deprecation"].is_null() { "" } else { " (deprecated)" };
        let (version, name) = (entry["version"].text(), entry["name"].text());
        vec![format!("  {version}"), format!("{name}{mark}"), edges.unwrap_or_else(|| "-".into())]
    };
    let heading = ["  VERSION", "RELEASE", "UPGRADES FROM"].map(String::from).to_vec();
    [heading].into_iter().chain(channel["entries"].items().iter().map(row)).collect()
}
