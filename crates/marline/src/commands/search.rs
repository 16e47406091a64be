use anyhow::Result;
use marline_model::typed::PackageManifest;
use serde::Serialize;
use serde_json::json;

use crate::cluster::Connection;
use crate::output::{self, Format};
use crate::packages::Scope;

const SUMMARY_LENGTH: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Words that must all be in a package's name, display name, keywords or description, in any case
    term: Vec<String>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    scope: Scope,
}

/// What `-o json` prints of a package.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    display_name: &'a str,
    version: &'a str,
    description: &'a str,
    provider: &'a str,
    default_channel: &'a str,
    deprecated: bool,
    channels: Vec<&'a str>,
    catalog: &'a str,
    catalog_namespace: &'a str,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let term = args.term.join(" ").to_lowercase();
    let all = args.scope.find(connection, None).await?;
    let manifests = all.iter().map(PackageManifest::of);
    let mut found: Vec<_> = manifests.filter_map(|manifest| Some((distance(manifest, &term)?, manifest))).collect();
    found.sort_by_key(|(distance, _)| *distance);
    let rows: Vec<_> = found.iter().map(|(_, manifest)| row(manifest)).collect();
    match args.output {
        Some(Format::Json) => output::json(&json!(rows)),
        None if all.is_empty() => output::tell("No catalog offers a package."),
        None if rows.is_empty() => output::tell(&format!("No package matches {term:?}.")),
        None => {
            let cells = found.iter().zip(&rows).map(|((_, manifest), row)| {
                vec![row.name.into(), row.version.into(), row.default_channel.into(), manifest.catalog(), summary(row)]
            });
            let heading = ["NAME", "VERSION", "CHANNEL", "CATALOG", "DESCRIPTION"].map(String::from).to_vec();
            output::table(&[heading].into_iter().chain(cells).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// How far down the package's texts one must read to have met every word. `None` if one is missing.
fn distance(manifest: &PackageManifest, term: &str) -> Option<usize> {
    let csv = manifest.default_csv();
    let keywords = csv.keywords().collect::<Vec<_>>().join(" ");
    let texts =
        [manifest.name(), csv.display_name(), &keywords, csv.summary(), csv.description()].map(str::to_lowercase);
    let place = |word: &str| texts.iter().position(|text| text.contains(word));
    term.split_whitespace().try_fold(0, |farthest, word| Some(place(word)?.max(farthest)))
}

fn row(manifest: &PackageManifest) -> Row<'_> {
    let csv = manifest.default_csv();
    let mut lines = [csv.summary(), csv.description()].into_iter().flat_map(str::lines).map(str::trim);
    Row {
        name: manifest.name(),
        display_name: csv.display_name(),
        version: csv.version(),
        description: lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default(),
        provider: manifest.provider(),
        default_channel: manifest.default_channel(),
        deprecated: manifest.deprecation().exists(),
        channels: manifest.channels().map(|channel| channel.name()).collect(),
        catalog: manifest.source(),
        catalog_namespace: manifest.source_namespace(),
    }
}

fn summary(row: &Row) -> String {
    let text = if row.description.is_empty() { row.display_name } else { row.description };
    let text = if row.deprecated { format!("(deprecated) {text}") } else { text.to_owned() };
    match text.char_indices().nth(SUMMARY_LENGTH) {
        Some((end, _)) => format!("{}...", text[..end].trim_end()),
        None => text,
    }
}
