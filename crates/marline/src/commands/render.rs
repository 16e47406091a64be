use std::path::PathBuf;

use anyhow::{Result, anyhow};
use bundle_schema::yaml::to_yaml;
use marline_model::{Kind, Object, secret};
use marline_plan::install::{self, Request};
use serde_json::{Value, json};

use crate::cluster::namespace_name;
use crate::sources::RegistryArgs;
use crate::{diagnostics, output};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle folder, a ClusterServiceVersion file, or a bundle image
    path: PathBuf,
    /// The namespace to install into
    #[arg(short, long, value_parser = namespace_name)]
    namespace: String,
    /// A namespace for the operator to watch [default: all, or else its own]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    target_namespace: Vec<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    sources: RegistryArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let bundle = diagnostics::load_valid(&args.path, &args.sources)?;
    let request = Request {
        namespace: args.namespace,
        targets: args.target_namespace.into_iter().collect(),
        ..Request::default()
    };
    let objects = install::render(&bundle, &request).map_err(|why| anyhow!(why))?.into_iter().map(without_private_keys);
    match args.output {
        Format::Json => {
            output::json(&json!({ "apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>() }))
        }
        Format::Yaml => objects.for_each(|object| output::data(&format!("---\n{}", to_yaml(&object)))),
    }
    Ok(())
}

/// marline's own keys are never rendered, but a bundle may ship one in a Secret.
fn without_private_keys(mut object: Object) -> Value {
    if object.key.kind == Kind::SECRET {
        let values = object.value.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
        values
            .filter(|(_, value)| String::from_utf8_lossy(&secret::decode(value)).contains("PRIVATE KEY"))
            .for_each(|(_, value)| *value = "".into());
    }
    object.value
}
