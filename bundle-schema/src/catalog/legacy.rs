//! OLM's legacy package manifest format, in a folder tree or a ConfigMap. It is converted to the objects of a
//! file-based catalog.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::document::flaw;
use super::fields::{FINDING_BYTES, Log, get};
use super::report::{Place, is_loss, sentence};
use super::{Builder, SpillFile, Stored, decode, render};
use crate::bundle::{is_hidden, is_passed_over, passed_over};
use crate::yaml::{self, Allowance, Error};
use crate::{Finding, Severity, kinds};

const MAX_FLAWS_PER_FILE: usize = 100;
/// What a [`Held`] document takes besides its name, with the finding that it gets if no package uses it.
const PART_BYTES: usize = 1 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Package,
    Csv,
    Crd,
    /// Any other manifest, or a bundle's metadata.
    Other,
}

impl Role {
    pub fn of(value: &Value) -> Option<Self> {
        let has = |key: &str| !get(value, key).is_null();
        match value["kind"].as_str() {
            Some(kinds::CSV) => Some(Self::Csv),
            Some(kinds::CRD) => Some(Self::Crd),
            Some(_) => Some(Self::Other),
            None if has("packageName") || !get(&get(value, "channels")[0], "currentCSV").is_null() => {
                Some(Self::Package)
            }
            None => ["annotations", "dependencies", "properties"].into_iter().any(has).then_some(Self::Other),
        }
    }

    pub fn of_config_map_key(key: &str) -> Option<Self> {
        match key {
            "packages" => Some(Self::Package),
            "clusterServiceVersions" => Some(Self::Csv),
            "customResourceDefinitions" => Some(Self::Crd),
            _ => None,
        }
    }

    pub fn kind(self) -> Option<&'static str> {
        match self {
            Self::Csv => Some(kinds::CSV),
            Self::Crd => Some(kinds::CRD),
            Self::Package | Self::Other => None,
        }
    }
}

/// One document. `Json` is either its JSON text or the location of that text in a spill file.
pub(super) struct Part<Json = String> {
    role: Role,
    name: String,
    place: Place,
    json: Json,
}

impl Part {
    pub fn new(value: &Value, role: Role, place: Place) -> Self {
        let name = if role == Role::Package { get(value, "packageName") } else { get(get(value, "metadata"), "name") };
        Self { role, name: name.as_str().unwrap_or_default().to_owned(), place, json: value.to_string() }
    }
}

type Held = Part<Stored>;

#[derive(Default)]
pub(super) struct Legacy {
    is_config_map: bool,
    spill: SpillFile,
    packages: Vec<Held>,
    /// Keyed by the folder of the bundle that they belong to.
    manifests: BTreeMap<PathBuf, Vec<Held>>,
    flaws: BTreeMap<PathBuf, Vec<Finding>>,
    /// Memory that has been added, and that the reader has yet to count towards the catalog's limit.
    pub uncounted_bytes: usize,
}

impl Legacy {
    pub fn in_config_map() -> Self {
        Self { is_config_map: true, ..Self::default() }
    }

    pub fn add(&mut self, Part { role, name, place, json }: Part) {
        let json = match self.spill.put(json.as_bytes()) {
            Ok(stored) => stored,
            Err(error) => return self.add_flaw(place.not_stored(&error)),
        };
        self.uncounted_bytes += PART_BYTES + name.len();
        let part = Part { role, name, place, json };
        match role {
            _ if is_hidden(&part.place.file) => self.add_flaw(part.place.stray()),
            Role::Package => self.packages.push(part),
            _ => self.manifests.entry(bundle_folder(&part.place.file).to_owned()).or_default().push(part),
        }
    }

    pub fn add_flaw(&mut self, finding: Finding) {
        let flaws = self.flaws.entry(finding.file.clone().unwrap_or_default()).or_default();
        let same = flaws.iter().filter(|known| known.code == finding.code).count();
        if same < if is_loss(&finding) { MAX_FLAWS_PER_FILE } else { 1 } {
            self.uncounted_bytes += FINDING_BYTES;
            flaws.push(finding);
        }
    }

    pub fn finish(mut self, builder: &mut Builder) {
        if self.is_config_map {
            self.drop_repeats(builder);
        }
        let mut used = HashSet::new();
        for package in &self.packages {
            if builder.is_full() {
                return;
            }
            match self.convert(package, &mut used, builder) {
                Ok(()) => {}
                Err(Error::Io(error)) => builder.report(package.place.not_stored(&error)),
                Err(error) => builder.report(flaw(&package.place, error)),
            }
        }
        let roots: HashSet<_> = self.packages.iter().map(|package| folder(&package.place.file).to_owned()).collect();
        let root_of = |file: &Path| file.ancestors().find_map(|above| roots.get(above));
        for part in std::mem::take(&mut self.manifests).into_values().flatten() {
            if root_of(&part.place.file).is_none() && !self.is_config_map {
                self.add_flaw(part.place.stray());
            } else if part.role == Role::Csv && !used.contains(&part.json) {
                let finding = Finding::warning("unlisted-bundle", "", format!("no channel leads to {:?}", part.name));
                let fix = "make it a currentCSV, let another replace or skip it, or remove it";
                self.add_flaw(part.place.locate(finding.fix(fix)));
            }
        }
        for (file, flaws) in self.flaws {
            let root = root_of(&file);
            for mut flaw in flaws.into_iter().filter(|_| root.is_none_or(|root| !is_hidden_below(root, &file))) {
                if root.is_some() && flaw.code == "stray-file" {
                    flaw = Finding { severity: Severity::Warning, message: "this is not installed".to_owned(), ..flaw };
                }
                if root.is_some() && is_passed_over(&flaw) {
                    flaw = passed_over(flaw);
                }
                builder.report(flaw);
            }
        }
    }

    /// As OLM does with a ConfigMap, keeps the last package of each name, and the first ClusterServiceVersion.
    fn drop_repeats(&mut self, builder: &mut Builder) {
        let mut keep_first = |parts: &mut Vec<Held>, role, code, which| {
            let mut seen = HashSet::new();
            let is_repeat =
                |part: &mut Held| part.role == role && !part.name.is_empty() && !seen.insert(part.name.clone());
            for part in parts.extract_if(.., is_repeat) {
                let message = format!("{:?} is listed again, and only the {which} one is used", part.name);
                builder.report(part.place.locate(Finding::warning(code, "", message).fix("keep one of them")));
            }
        };
        self.packages.reverse();
        keep_first(&mut self.packages, Role::Package, "duplicate-package", "last");
        self.manifests.values_mut().for_each(|parts| keep_first(parts, Role::Csv, "duplicate-bundle", "first"));
    }

    fn load(&self, part: &Held, allowance: &Allowance) -> Result<Value, Error> {
        let bytes = self.spill.read(part.json)?;
        let documents = yaml::parse_within(&String::from_utf8_lossy(&bytes), allowance)?;
        Ok(documents.into_iter().next().map(|document| document.value).unwrap_or_default())
    }

    fn convert(&self, package: &Held, used: &mut HashSet<Stored>, builder: &mut Builder) -> Result<(), Error> {
        let allowance = Allowance::default();
        let (value, log, root) = (self.load(package, &allowance)?, Log::new(&allowance), folder(&package.place.file));
        let home = bundle_folder(&package.place.file);
        let folders = self.manifests.range(home.to_owned()..).take_while(|(folder, _)| folder.starts_with(home));
        let mut csvs: BTreeMap<&str, Vec<&Held>> = BTreeMap::new();
        for part in folders.filter(|(folder, _)| !is_hidden_below(root, folder)).flat_map(|(_, parts)| parts) {
            if part.role == Role::Csv && part.place.file.starts_with(root) {
                csvs.entry(&part.name).or_default().push(part);
            }
        }
        let find = |name: &str| csvs.get(name).map(|parts| self.load(parts[0], &Allowance::default())).transpose();
        let render::Rendered { name, objects, bundles } = render::package(&log.root(&value), find)?;
        for finding in log.take_findings() {
            if name.is_empty() {
                builder.report(package.place.locate(Finding { code: "unidentified-object", ..finding }));
                return Ok(());
            }
            builder.fault(&name, sentence(&finding));
            builder.report(package.place.locate(finding));
        }
        for object in objects {
            builder.take(decode::object(&object, None, package.place.clone(), &Allowance::default()));
        }
        drop(value);
        for csv in bundles.iter().filter_map(|bundle| csvs.get(&**bundle)).flatten() {
            used.insert(csv.json);
            let (object, findings) = self.bundle(&name, csv).inspect_err(|error| {
                builder.fault(&name, format!("the bundle {:?} {error}", csv.name).into());
            })?;
            for finding in findings {
                if finding.is_error() {
                    builder.fault(&name, sentence(&finding));
                }
                builder.report(csv.place.locate(finding));
            }
            if let Some(lost) = self.lost_beside(csv) {
                builder.fault(&name, sentence(lost));
            }
            builder.take(decode::object(&object, None, csv.place.clone(), &Allowance::default()));
        }
        Ok(())
    }

    /// Builds the `olm.bundle` object for a ClusterServiceVersion. If it is the only one in its folder, every manifest
    /// there belongs to its bundle. Otherwise, and in a ConfigMap, only the CRDs that it owns do.
    fn bundle(&self, package: &str, csv: &Held) -> Result<(Value, Vec<Finding>), Error> {
        let allowance = &Allowance::default();
        let (value, beside) = (self.load(csv, allowance)?, &self.manifests[bundle_folder(&csv.place.file)]);
        let is_alone = !self.is_config_map && beside.iter().filter(|part| part.role == Role::Csv).count() == 1;
        let others = if is_alone {
            let parts = beside.iter().filter(|part| matches!(part.role, Role::Crd | Role::Other));
            parts.map(|part| self.load(part, allowance)).collect::<Result<Vec<_>, _>>()?
        } else {
            let crd =
                |(name, versions): (&str, Vec<&Value>)| self.owned_crd(beside, name, &versions, allowance).transpose();
            render::owned_crds(&value).into_iter().filter_map(crd).collect::<Result<_, _>>()?
        };
        render::bundle(package, &value, &others, allowance)
    }

    /// Where releases share a list, a CRD may be in it once for each of them. As in OLM, a ClusterServiceVersion gets
    /// the first that has the versions which it owns.
    fn owned_crd(
        &self,
        parts: &[Held],
        name: &str,
        owned: &[&Value],
        allowance: &Allowance,
    ) -> Result<Option<Value>, Error> {
        let mut best = None;
        for part in parts.iter().filter(|part| part.role == Role::Crd && part.name == name) {
            let crd = self.load(part, &Allowance::default())?;
            let missing = owned.iter().filter(|version| !render::has_version(&crd, version)).count();
            if best.is_none_or(|(fewest, _)| missing < fewest) {
                best = Some((missing, part));
            }
            if missing == 0 {
                break;
            }
        }
        best.map(|(_, part)| self.load(part, allowance)).transpose()
    }

    /// The finding about an unreadable file that may hold part of this ClusterServiceVersion's bundle, if there is one.
    fn lost_beside(&self, csv: &Held) -> Option<&Finding> {
        let home = bundle_folder(&csv.place.file);
        let is_beside = |file: &Path| match self.is_config_map {
            true => file.ends_with("customResourceDefinitions"),
            false => bundle_folder(file) == home && !is_hidden(file),
        };
        let below = self.flaws.range(home.to_owned()..).take_while(|(file, _)| file.starts_with(home));
        below
            .filter(|(file, _)| is_beside(file))
            .flat_map(|(_, flaws)| flaws)
            .find(|flaw| is_loss(flaw) && !is_passed_over(flaw))
    }
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn bundle_folder(file: &Path) -> &Path {
    let parent = folder(file);
    if parent.ends_with("manifests") || parent.ends_with("metadata") { folder(parent) } else { parent }
}

fn is_hidden_below(root: &Path, path: &Path) -> bool {
    path.strip_prefix(root).is_ok_and(|relative| relative.ancestors().any(is_hidden))
}
