use anyhow::Result;
use marline_plan::json::Json;
use serde_json::{Value, json};

use crate::cluster::Connection;
use crate::output::{self, Format};
use crate::packages::{Scope, catalog_of, default_channel, name_of};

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

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let term = args.term.join(" ").to_lowercase();
    let all = args.scope.find(connection, None).await?;
    let mut found: Vec<_> = all.iter().filter_map(|manifest| Some((distance(manifest, &term)?, manifest))).collect();
    found.sort_by_key(|(distance, _)| *distance);
    let rows: Vec<_> = found.iter().map(|(_, manifest)| row(manifest)).collect();
    match args.output {
        Some(Format::Json) => output::json(&rows.into()),
        None if all.is_empty() => output::tell("No catalog offers a package."),
        None if rows.is_empty() => output::tell(&format!("No package matches {term:?}.")),
        None => {
            let cells = found.iter().zip(&rows).map(|((_, manifest), row)| {
                let [name, version, channel] =
                    ["name", "version", "defaultChannel"].map(|field| row[field].text().into());
                vec![name, version, channel, catalog_of(manifest), summary(row)]
            });
            let heading = ["NAME", "VERSION", "CHANNEL", "CATALOG", "DESCRIPTION"].map(String::from).to_vec();
            output::table(&[heading].into_iter().chain(cells).collect::<Vec<_>>())?;
        }
    }
    Ok(())
}

/// How far down the package's texts one must read to have met every word. `None` if one is missing.
fn distance(manifest: &Value, term: &str) -> Option<usize> {
    let csv = &default_channel(manifest)["currentCSVDesc"];
    let keywords = csv["keywords"].texts().collect::<Vec<_>>().join(" ");
    let (short, long) = (csv["annotations"]["description"].text(), csv["description"].text());
    let texts = [name_of(manifest), csv["displayName"].text(), &keywords, short, long].map(str::to_lowercase);
    let place = |word: &str| texts.iter().position(|text| text.contains(word));
    term.split_whitespace().try_fold(0, |farthest, word| Some(place(word)?.max(farthest)))
}

fn row(manifest: &Value) -> Value {
    let (status, csv) = (&manifest["status"], &default_channel(manifest)["currentCSVDesc"]);
    let lines =
        [&csv["annotations"]["description"], &csv["description"]].into_iter().flat_map(|text| text.text().lines());
    let description = lines.map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    json!({
        "name": name_of(manifest), "displayName": csv["displayName"].text(), "version": csv["version"].text(),
        "description": description.unwrap_or_default(), "provider": status["provider"]["name"].text(),
        "defaultChannel": status["defaultChannel"].text(), "deprecated": !status["deprecation"].is_null(),
        "channels": status["channels"].items().iter().map(|channel| &channel["name"]).collect::<Vec<_>>(),
        "catalog": status["catalogSource"].text(), "catalogNamespace": status["catalogSourceNamespace"].text(),
    })
}

fn summary(row: &Value) -> String {
    let text = if row["description"].is_zero() { &row["displayName"] } else { &row["description"] }.text();
    let text = if row["deprecated"] == true { format!("(deprecated) {text}") } else { text.to_owned() };
    match text.char_indices().nth(SUMMARY_LENGTH) {
        Some((end, _)) => format!("{}...", text[..end].trim_end()),
        None => text,
    }
}
