//! The table of operators, and for one of them the path from its Subscription to the cause of its trouble.

mod advice;
mod controller;
mod diagnosis;
mod gather;
mod operator;
mod report;
#[cfg(test)]
mod tests;
mod tree;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bundle_schema::yaml::to_yaml;
use marline_client::Api;
use marline_model::text;
use serde_json::{Value, json};

use self::operator::Operator;
use self::report::{Detail, Row};
use crate::cluster::{Cluster, Connection, namespace_name};
use crate::inspect::{self, Observed};
use crate::output;

const POLL: Duration = Duration::from_secs(1);
/// Between two polls, `--watch` waits at least this many times as long as the last one took.
const REST: u32 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// An operator's package, Subscription or ClusterServiceVersion [default: list all]
    name: Option<String>,
    /// The namespace [default: the context's; for NAME, any other if it is not there]
    #[arg(short, long, value_parser = namespace_name)]
    namespace: Option<String>,
    /// Look in all namespaces
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Keep looking, and print again after each change
    #[arg(short, long)]
    watch: bool,
    /// Print for a program, or with more columns
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
    Wide,
}

/// What one look prints, on standard output and on standard error.
#[derive(Default, PartialEq)]
struct Page {
    text: String,
    notes: Vec<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut last: Option<Page> = None;
    loop {
        let began = Instant::now();
        let page = match look(&args, &cluster).await {
            Ok(page) => page,
            // A watch outlasts a restart of the API server, and an operator that is not there yet.
            Err(error) if args.watch => Page { notes: vec![format!("error: {error:#}")], ..Page::default() },
            Err(error) => return Err(error),
        };
        if last.as_ref() != Some(&page) {
            let separator = match args.output {
                _ if last.is_none() || page.text.is_empty() => "",
                Some(Format::Json) => "",
                Some(Format::Yaml) => "---\n",
                Some(Format::Wide) | None => "\n",
            };
            if !inspect::show(&format!("{separator}{}", page.text))? {
                return Ok(());
            }
            page.notes.iter().for_each(|note| output::tell(note));
        }
        if !args.watch {
            return Ok(());
        }
        last = Some(page);
        tokio::time::sleep((began.elapsed() * REST).clamp(POLL, POLL * 30)).await;
    }
}

async fn look(args: &Args, cluster: &Cluster) -> Result<Page> {
    let namespace = if args.all_namespaces { "" } else { args.namespace.as_ref().unwrap_or(&cluster.namespace) };
    match &args.name {
        Some(name) => one(name, namespace, args, &cluster.api).await,
        None => all(namespace, args, &cluster.api).await,
    }
}

async fn all(namespace: &str, args: &Args, api: &Api) -> Result<Page> {
    let mut observed = gather::operators(api, namespace).await?;
    let controller = gather::for_table(api, &mut observed, namespace).await?;
    let rows: Vec<_> = Operator::all(&observed).iter().map(|operator| Row::of(operator, &observed)).collect();
    let mut notes: Vec<_> =
        report::notes(&controller, &observed).iter().map(|note| format!("warning: {note}")).collect();
    let text = match for_programs(args.output, json!(rows)) {
        Some(text) => text,
        None if rows.is_empty() => {
            notes.push(match namespace {
                "" => "No operator is installed.".into(),
                _ => format!("No operator is installed in namespace {namespace}; -A looks in all."),
            });
            String::new()
        }
        None => report::table(&rows, args.all_namespaces, args.output == Some(Format::Wide))?,
    };
    Ok(Page { text, notes })
}

async fn one(name: &str, namespace: &str, args: &Args, api: &Api) -> Result<Page> {
    let mut observed = gather::operators(api, namespace).await?;
    if Operator::named(name, &observed).is_empty() && !namespace.is_empty() {
        // Without the right to look further, it is simply not found.
        if let Ok(everywhere) = gather::operators(api, "").await {
            match Operator::named(name, &everywhere).first().map(|found| found.namespace().to_owned()) {
                Some(other) if args.namespace.is_some() => {
                    bail!("{name} is not in namespace {namespace}; for the one in {other}, pass -n {other}")
                }
                _ => observed = everywhere,
            }
        }
    }
    let wanted = gather::Wanted::by(&the_one(name, &observed)?);
    let controller = gather::for_detail(api, &mut observed, &wanted).await?;
    let detail = Detail::of(&the_one(name, &observed)?, &observed, &controller);
    Ok(Page { text: for_programs(args.output, json!(detail)).unwrap_or_else(|| detail.text()), notes: Vec::new() })
}

fn the_one<'a>(name: &str, observed: &'a Observed) -> Result<Operator<'a>> {
    let mut found = Operator::named(name, observed);
    match found.len() {
        0 => bail!("found no operator named {name}; marline status -A lists them"),
        1 => Ok(found.remove(0)),
        _ => {
            let all = text::listing(found.iter().map(|operator| operator.head().key.to_string()));
            bail!("{name} could be {all}; choose with -n, or name one of them")
        }
    }
}

fn for_programs(format: Option<Format>, value: Value) -> Option<String> {
    match format? {
        Format::Json => Some(output::json_text(&value)),
        Format::Yaml => Some(to_yaml(&value)),
        Format::Wide => None,
    }
}
