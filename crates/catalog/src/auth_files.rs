//! The logins of the command line's user, from the files that containers-auth.json(5) lists.

use std::path::PathBuf;
use std::{env, fs};

use docker_credential::{CredentialRetrievalError as Unretrieved, DockerCredential};
use serde_json::{Value, json};

use crate::access::{Credential, credential_in, place_of};
use crate::image::{DOCKER_HUB, Image, canonical_host};

/// The user's credentials for an image, in the order in which they are tried.
#[derive(Default)]
pub(crate) struct Found {
    pub credentials: Vec<Credential>,
    /// This is no error by itself, because a public image needs no login.
    pub has_broken_helper: bool,
}

pub(crate) fn find(image: &Image) -> Found {
    let mut found = Found::default();
    for text in files().into_iter().flat_map(fs::read) {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
        found.add_file(&serde_json::from_slice(text).unwrap_or_default(), image);
    }
    found
}

fn files() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let at_home = |name| variable("HOME").map(|home| home.join(name));
    let of_session = match variable("XDG_RUNTIME_DIR") {
        Some(folder) => folder.join("containers/auth.json"),
        None => format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()).into(),
    };
    let files = [
        variable("REGISTRY_AUTH_FILE").or(Some(of_session)),
        variable("XDG_CONFIG_HOME").or(at_home(".config")).map(|folder| folder.join("containers/auth.json")),
        variable("DOCKER_CONFIG").or(at_home(".docker")).map(|folder| folder.join("config.json")),
        at_home(".dockercfg"),
    ];
    files.into_iter().flatten().collect()
}

impl Found {
    fn add_file(&mut self, config: &Value, image: &Image) {
        let mut helpers = config["credHelpers"].as_object().into_iter().flatten();
        if let Some((_, helper)) = helpers.find(|(key, _)| place_of(key).0 == image.host) {
            return self.ask(helper, image);
        }
        let entries = config.get("auths").unwrap_or(config).as_object().into_iter().flatten();
        let mut matching: Vec<_> =
            entries.filter_map(|(key, entry)| Some((matched_length(key, image)?, entry))).collect();
        matching.sort_by_key(|(length, _)| std::cmp::Reverse(*length));
        // Docker leaves an entry without credentials where it has put them in its store.
        let stored: Vec<_> = matching.iter().filter_map(|(_, entry)| credential_in(entry).ok().flatten()).collect();
        if stored.is_empty() {
            self.ask(&config["credsStore"], image);
        }
        stored.into_iter().for_each(|credential| self.add(credential));
    }

    fn ask(&mut self, helper: &Value, image: &Image) {
        let Some(helper) = helper.as_str().filter(|name| !name.is_empty()) else { return };
        let server = if image.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &image.host };
        // The crate runs a helper only by way of a configuration.
        let config = json!({ "credsStore": helper }).to_string();
        match docker_credential::get_credential_from_reader(config.as_bytes(), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => self.add(Credential::Password { user, password }),
            Ok(DockerCredential::IdentityToken(token)) => self.add(Credential::IdentityToken(token)),
            Err(Unretrieved::HelperCommunicationError | Unretrieved::MalformedHelperResponse) => {
                self.has_broken_helper = true;
            }
            Err(_) => {}
        }
    }

    fn add(&mut self, credential: Credential) {
        if !self.credentials.contains(&credential) {
            self.credentials.push(credential);
        }
    }
}

/// How much of the image's repository the key of an entry names, if it applies. A key with a scheme is for a whole
/// host.
fn matched_length(key: &str, image: &Image) -> Option<usize> {
    let (host, path) = match key.split_once("://") {
        Some((_, place)) => (place.split('/').next()?, ""),
        None => key.split_once('/').unwrap_or((key, "")),
    };
    let rest = image.repository.strip_prefix(path).filter(|_| canonical_host(host) == image.host)?;
    (path.is_empty() || rest.is_empty() || rest.starts_with('/')).then_some(path.len())
}
