//! Finds an installed operator by the name that a person would use.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use marline_model::typed::Csv;
use marline_model::{View, text};
use marline_plan::{Lineage, package};

use crate::packages;

/// An installed operator, and how long to wait for a change to it.
#[derive(clap::Args)]
pub struct Named {
    /// The operator's package, or its ClusterServiceVersion
    pub name: String,
    /// The operator's namespace [default: the context's]
    #[arg(short, long, value_parser = crate::cluster::namespace_name)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub timeout: crate::waiting::Timeout,
}

pub fn answers_to(csv: &Csv, name: &str) -> bool {
    csv.name() == name || package::of(csv) == name || csv.name().split('.').next() == Some(name)
}

/// After a name that nothing has: the `known` ones that are like it, or else the command that lists them.
pub fn advice(name: &str, known: BTreeSet<String>, command: &str) -> String {
    match &packages::near(name, known.iter().map(String::as_str).collect())[..] {
        [] => format!("{command} lists them"),
        near => format!("near names are {}", text::listing(near)),
    }
}

pub fn find<'a>(name: &str, namespace: &str, view: &View<'a>) -> Result<Lineage<'a>> {
    let (here, elsewhere): (Vec<_>, Vec<_>) = view
        .list::<Csv>("")
        .into_iter()
        .filter(|csv| answers_to(csv, name))
        .partition(|csv| csv.namespace() == namespace);
    // `acme` is short for `acme.cache.v1.0.0` only where nothing has just that name.
    let is_exact = |csv: &&Csv| csv.name() == name || package::stated(csv).is_some_and(|package| package == name);
    let here: Vec<_> = if here.iter().any(is_exact) { here.into_iter().filter(is_exact).collect() } else { here };
    let Some(first) = here.first() else {
        match elsewhere.first() {
            Some(other) => bail!(
                "{name} is not installed in namespace {namespace}; for {}, pass -n {}",
                other.key,
                other.namespace()
            ),
            None => {
                let known = view.list("").into_iter().map(package::of).collect();
                bail!("no operator named {name} is installed; {}", advice(name, known, "marline status -A"))
            }
        }
    };
    let lineage = Lineage::of(first, view);
    if !here.iter().all(|csv| lineage.contains(&csv.key)) {
        bail!("{name} could be any of {}; name one of them", text::listing(here.iter().map(|csv| csv.name())));
    }
    Ok(lineage)
}
