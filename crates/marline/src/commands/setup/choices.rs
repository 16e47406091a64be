//! What an admin chooses about the controller's pods, and what an upgrade keeps of earlier choices.

use anyhow::{Result, anyhow, ensure};
use clap::Args as _;
use k8s_openapi::jiff::SignedDuration;
use marline_model::json::Json;
use marline_pki::Policy;
use serde_json::Value;

use super::manifests::container;
use super::pull_secret::PullSecret;
use super::registry_ca::{self, RegistryCa};
use crate::cluster::Connection;
use crate::commands::controller;

#[derive(clap::Args)]
pub struct Choices {
    /// marline's own image [default: the one in use, or else marline:<this version>]
    #[arg(long, value_name = "REF", value_parser = image_reference, conflicts_with = "crds_only")]
    image: Option<String>,
    /// A PEM file of private CAs for the controller to trust for registries [default: those in use]
    #[arg(long, value_name = "FILE", value_parser = RegistryCa::read, conflicts_with = "crds_only")]
    pub registry_ca: Option<RegistryCa>,
    /// A .dockerconfigjson of logins for every catalog and bundle, such as the nodes' own [default: those in use]
    #[arg(long, value_name = "FILE", value_parser = PullSecret::read, conflicts_with = "crds_only")]
    pub pull_secret: Option<PullSecret>,
    /// Drop the controller flags and the CAs that an earlier setup gave
    #[arg(long, conflicts_with = "crds_only")]
    reset_flags: bool,
    /// Flags for `marline controller`, in place of those that an earlier setup gave
    #[arg(last = true, value_name = "CONTROLLER FLAGS", conflicts_with = "crds_only")]
    flags: Vec<String>,
}

impl Choices {
    /// Puts the choices into `deployment`, and returns a note on each that is kept from `live`, which may be null.
    pub fn apply(&self, deployment: &mut Value, live: &Value) -> Result<Vec<String>> {
        let kept_ca = registry_ca::mounted(live).filter(|_| !self.reset_flags).map(String::from);
        let (live, mut notes) = (container(live), Vec::new());
        let wanted = &mut deployment["spec"]["template"]["spec"]["containers"][0];

        match (&self.image, live["image"].as_str()) {
            (Some(image), _) => wanted["image"] = image.as_str().into(),
            (None, Some(image)) if wanted["image"] != image => {
                notes.push(format!("keeping the image {image}; pass --image to change it"));
                wanted["image"] = image.into();
            }
            (None, _) => {}
        }

        let mut flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        ensure!(
            flags.iter().all(|flag| name_of(flag) != name_of(registry_ca::FLAG)),
            "marline's pods cannot read a file of this machine; put --registry-ca before the --, and it is copied"
        );
        if flags.is_empty() && !self.reset_flags {
            let is_standard = |flag: &str| wanted["args"].texts().any(|own| name_of(own) == name_of(flag));
            flags.extend(live["args"].texts().filter(|flag| !is_standard(flag) && *flag != registry_ca::FLAG));
            if !flags.is_empty() {
                notes.push(format!("keeping the flags {}; pass others, or --reset-flags", flags.join(" ")));
            }
        }
        wanted["args"].list().extend(flags.into_iter().map(Value::from));
        check(&wanted["args"])?;
        if let Some(digest) = self.registry_ca.as_ref().map(RegistryCa::digest).or(kept_ca) {
            registry_ca::mount(deployment, &digest);
        }
        Ok(notes)
    }
}

fn name_of(flag: &str) -> &str {
    flag.split_once('=').map_or(flag, |(name, _)| name)
}

/// Refuses now what would make the pods crash later.
fn check(arguments: &Value) -> Result<()> {
    let refusal =
        |cause: &str| anyhow!("the controller would refuse its flags: {cause}; see marline controller --help");
    let controller = controller::Args::augment_args(clap::Command::new("controller"));
    let marline = Connection::augment_args(clap::Command::new("marline")).subcommand(controller);
    let matches = marline.try_get_matches_from(["marline"].into_iter().chain(arguments.texts()));
    let matches = matches
        .map_err(|error| refusal(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")))?;
    let Some(flags) = matches.subcommand_matches("controller") else { return Ok(()) };
    ensure!(
        flags.get_one("leader_elect") != Some(&false),
        "--leader-elect=false would let both of marline's pods write at once; leave it out"
    );
    let duration = |name| flags.get_one::<SignedDuration>(name).copied().unwrap_or_default();
    Policy::new(duration("cert_validity"), duration("settle")).map_err(|error| refusal(&error.to_string()))?;
    Ok(())
}

/// For clap. It only catches what is plainly something else, and leaves the rest to whoever pulls the image.
pub fn image_reference(text: &str) -> Result<String, String> {
    let is_legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/@[]".contains(&byte));
    let ends_well = text.ends_with(|c: char| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_legal && ends_well && !text.starts_with(['.', '/', '-', ':', '@']) && !text.contains("//") {
        return Ok(text.into());
    }
    Err("expected an image such as registry.example.com/team/name:1.0, without a scheme".into())
}
