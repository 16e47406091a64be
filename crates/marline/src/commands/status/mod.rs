//! The table of operators, and for one of them the path from its Subscription to the cause of its trouble.

mod advice;
mod diagnosis;
pub mod gather;
mod operator;
mod report;
mod survey;
#[cfg(test)]
mod tests;
mod tree;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bundle_schema::yaml::to_yaml;
use marline_client::Api;
use marline_model::{Key, text};
use serde_json::{Value, json};

use self::operator::Operator;
use self::report::{Detail, Row};
pub use self::survey::Survey;
use crate::cluster::{Cluster, Connection, namespace_name};
use crate::inspect::{self, Diagnosis, Observed, Read};
use crate::{operators, output};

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
    faults: usize,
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
            if !inspect::show(&format!("{separator}{}", page.text))? && args.watch {
                return Ok(());
            }
            page.notes.iter().for_each(|note| output::tell(note));
        }
        if !args.watch {
            return inspect::fail_on(page.faults);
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
    observed.read(api, gather::overview(namespace).into_iter().chain([Read::certificates(namespace)])).await?;
    gather::for_all(api, &mut observed, namespace).await?;
    let controller = observed.finish(api).await;
    let survey = Survey::of(&observed, &controller, namespace);
    let rows: Vec<_> =
        survey.operators.iter().map(|(operator, cause)| Row::of(operator, cause.clone(), &observed)).collect();
    let (problems, remarks) = (survey.problems(), report::notes(&controller, &observed));
    let remarks = remarks.iter().map(|note| format!("warning: {note}"));
    let mut notes: Vec<_> = problems.iter().map(Diagnosis::line).chain(remarks).collect();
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
    Ok(Page { text, notes, faults: inspect::count_faults(&problems) })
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
    let head = the_one(name, &observed)?;
    gather::for_one(api, &mut observed, &head).await?;
    let controller = observed.finish(api).await;
    let detail = Detail::of(&Operator::with_head(&head, &observed)?, &observed, &controller);
    let text = for_programs(args.output, json!(detail)).unwrap_or_else(|| detail.text());
    Ok(Page { text, notes: Vec::new(), faults: inspect::count_faults(detail.row.cause.as_slice()) })
}

/// The Subscription or the oldest CSV of the operator with this name.
fn the_one(name: &str, observed: &Observed) -> Result<Key> {
    let found = Operator::named(name, observed);
    match found.len() {
        0 => {
            let known = Operator::within(observed, "").iter().map(Operator::package).collect();
            bail!("found no operator named {name}; {}", operators::advice(name, known, "marline status -A"))
        }
        1 => Ok(found[0].head().key.clone()),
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
