use std::collections::BTreeSet;

use anyhow::{Context, Result};
use marline_model::json::Json;
use marline_model::text;
use marline_model::typed::{ChannelEntry, CsvDescription, PackageChannel, PackageManifest};
use marline_packages::FAULT_ANNOTATION;

use crate::cluster::Connection;
use crate::output::{self, Format};
use crate::packages::Scope;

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
    let found = args.scope.find(connection, Some(&args.package)).await?;
    let mut offers: Vec<_> = found.iter().map(PackageManifest::of).collect();
    let is_chosen = |offer: &&PackageManifest| {
        args.source.as_ref().is_none_or(|source| offer.source() == source || offer.catalog() == *source)
    };
    let chosen = offers.iter().position(is_chosen).with_context(|| {
        let catalogs = text::listing(offers.iter().map(|offer| offer.catalog()));
        format!("that source does not offer {}; it is in {catalogs}", args.package)
    })?;
    let manifest = offers.remove(chosen);
    if let Some(Format::Json) = args.output {
        output::json(manifest.json());
        return Ok(());
    }

    output::table(&facts(manifest, &offers))?;
    output::say("");
    let csv = manifest.default_csv();
    let description = csv.description().trim().lines().map(|line| line.replace('\t', "    "));
    output::section("Description", &description.collect::<Vec<_>>());
    output::section("Provided APIs", &provided_apis(csv));
    output::section("Deprecations", &deprecations(manifest));
    for (index, channel) in manifest.channels().enumerate() {
        let default = if channel.name() == manifest.default_channel() { " (default)" } else { "" };
        let head = match channel.current_csv() {
            "" => "which has no single head".to_owned(),
            head => format!("head {head}"),
        };
        if index > 0 {
            output::say("");
        }
        output::say(&format!("Channel {}{default}, {head}:", channel.name()));
        output::table(&graph(channel))?;
    }
    Ok(())
}

fn facts(manifest: &PackageManifest, others: &[&PackageManifest]) -> Vec<Vec<String>> {
    let csv = manifest.default_csv();
    let facts = [
        ("Package", manifest.name().to_owned()),
        ("Display name", csv.display_name().to_owned()),
        ("Provider", manifest.provider().to_owned()),
        ("Catalog", manifest.catalog()),
        ("Also in", others.iter().map(|other| other.catalog()).collect::<Vec<_>>().join(", ")),
        ("Default channel", manifest.default_channel().to_owned()),
        ("Version", csv.version().to_owned()),
        ("Install modes", csv.install_modes().supported().collect::<Vec<_>>().join(", ")),
        ("Not installable", manifest.annotations()[FAULT_ANNOTATION].text().to_owned()),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| vec![format!("{name}:"), fact]).collect()
}

fn provided_apis(csv: &CsvDescription) -> Vec<String> {
    let with_groups = csv.provided_apis().chain(csv.owned_api_services()).map(|api| api.of_api_service());
    let apis = with_groups.chain(csv.owned_crds().map(|crd| crd.of_crd()));
    let lines: BTreeSet<_> = apis.map(|api| format!("{}.{}/{}", api.kind, api.group, api.version)).collect();
    lines.into_iter().collect()
}

fn deprecations(manifest: &PackageManifest) -> Vec<String> {
    let entries = manifest.channels().flat_map(PackageChannel::entries);
    let parts = [("the package".to_owned(), manifest.deprecation())]
        .into_iter()
        .chain(manifest.channels().map(|channel| (format!("channel {}", channel.name()), channel.deprecation())))
        .chain(entries.map(|entry| (entry.name().to_owned(), entry.deprecation())));
    let mut lines = Vec::new();
    for (name, deprecation) in parts.filter(|(_, deprecation)| deprecation.exists()) {
        let words: Vec<_> = deprecation.message().split_whitespace().collect();
        let line = format!("{name}: {}", words.join(" "));
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// A row for each release, with the edges that lead to it.
fn graph(channel: &PackageChannel) -> Vec<Vec<String>> {
    let row = |entry: &ChannelEntry| {
        let edges = [
            ("", entry.replaces().to_owned()),
            ("skipping ", entry.skips().collect::<Vec<_>>().join(", ")),
            ("any version in ", entry.skip_range().to_owned()),
        ];
        let edges = edges.into_iter().filter(|(_, from)| !from.is_empty()).map(|(how, from)| format!("{how}{from}"));
        let edges = Some(edges.collect::<Vec<_>>().join("; ")).filter(|edges| !edges.is_empty());
        let mark = if entry.deprecation().exists() { " (deprecated)" } else { "" };
        vec![format!("  {}", entry.version()), format!("{}{mark}", entry.name()), edges.unwrap_or_else(|| "-".into())]
    };
    let heading = ["  VERSION", "RELEASE", "UPGRADES FROM"].map(String::from).to_vec();
    [heading].into_iter().chain(channel.entries().map(row)).collect()
}
