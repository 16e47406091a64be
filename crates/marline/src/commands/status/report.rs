//! What is printed: a row for each operator, and the details of one.

use anyhow::Result;
use marline_model::text::printable;
use marline_model::typed::{Csv, Subscription};
use marline_model::{ConditionType, secret};
use serde::Serialize;

use super::diagnosis::{Case, cause};
use super::operator::Operator;
use super::tree::{self, Node};
use crate::commands::doctor;
use crate::inspect::{Controller, Diagnosis, Health, Observed};
use crate::output;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    namespace: String,
    /// The package.
    name: String,
    version: Option<String>,
    csv: Option<String>,
    phase: String,
    reason: Option<String>,
    message: Option<String>,
    upgrade: Option<Upgrade>,
    certificate_expires: Option<String>,
    subscription: Option<String>,
    channel: Option<String>,
    catalog: Option<String>,
    approval: Option<String>,
    health: Health,
    pub cause: Option<Diagnosis>,
}

#[derive(Serialize)]
struct Upgrade {
    csv: Option<String>,
    state: &'static str,
}

fn stated(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

impl Row {
    pub fn of(operator: &Operator, cause: Option<Diagnosis>, observed: &Observed) -> Self {
        let subscription = operator.subscription;
        let ready = operator.head().condition(ConditionType::Ready);
        let (phase, reason, message) = match operator.newest() {
            Some(csv) => (stated(csv.phase_text()).unwrap_or("Unknown".into()), csv.reason_text(), csv.message()),
            None => ("NotInstalled".into(), ready.reason(), ready.message()),
        };
        let mut secrets = operator.secrets(observed);
        secrets.retain(|secret| secret.ca_hash().is_some());
        let expiries = secrets.into_iter().filter_map(|found| Some(secret::read(found)?.serving?.not_after));
        Self {
            namespace: operator.namespace().into(),
            name: operator.package(),
            version: operator.installed().and_then(|csv| stated(csv.version_text())),
            csv: operator.installed().map(|csv| csv.name().into()),
            phase,
            reason: stated(reason),
            message: stated(message),
            upgrade: Upgrade::of(operator, observed),
            certificate_expires: expiries.min().map(|at| format!("{at:.0}")),
            subscription: subscription.map(|found| found.name().into()),
            channel: subscription.and_then(Subscription::channel).map(String::from),
            catalog: operator.catalog().map(|key| format!("{}/{}", key.namespace, key.name)),
            approval: subscription.map(|found| found.approval().unwrap_or("Automatic").into()),
            health: cause.as_ref().map_or(Health::Ok, |cause| cause.severity),
            cause,
        }
    }
}

impl Upgrade {
    fn of(operator: &Operator, observed: &Observed) -> Option<Self> {
        let is_installed = |csv: &&Csv| operator.installed().is_some_and(|installed| installed.key == csv.key);
        let (csv, state) = match (operator.awaited(), operator.newest().filter(|csv| !is_installed(csv))) {
            (Some(csv), _) if operator.needs_approval(observed) => (Some(csv), "NeedsApproval"),
            (Some(csv), _) => (Some(csv), "Pending"),
            (None, Some(csv)) => (Some(csv.name()), "Installing"),
            (None, None) if operator.subscription?.holds(ConditionType::UpgradeWithheld) => (None, "Withheld"),
            (None, None) => return None,
        };
        Some(Self { csv: csv.map(String::from), state })
    }

    fn cell(&self, package: &str) -> String {
        let Some(csv) = &self.csv else { return self.state.into() };
        let version = csv.strip_prefix(package).and_then(|rest| rest.strip_prefix(".v"));
        format!("{} ({})", version.unwrap_or(csv), self.state)
    }
}

pub fn table(rows: &[Row], with_namespace: bool, is_wide: bool) -> Result<String> {
    type Column = (&'static str, fn(&Row) -> Option<String>);
    const COLUMNS: [Column; 13] = [
        ("NAMESPACE", |row| Some(row.namespace.clone())),
        ("NAME", |row| Some(row.name.clone())),
        ("VERSION", |row| row.version.clone()),
        ("PHASE", |row| Some(row.phase.clone())),
        ("UPGRADE", |row| row.upgrade.as_ref().map(|upgrade| upgrade.cell(&row.name))),
        ("CERT-EXPIRES", |row| row.certificate_expires.clone()),
        ("PROBLEM", |row| row.cause.as_ref().map(|cause| cause.reason.clone())),
        ("CSV", |row| row.csv.clone()),
        ("CHANNEL", |row| row.channel.clone()),
        ("CATALOG", |row| row.catalog.clone()),
        ("APPROVAL", |row| row.approval.clone()),
        ("REASON", |row| row.reason.clone()),
        ("MESSAGE", |row| row.message.clone()),
    ];
    const NARROW: usize = 7;
    let columns = &COLUMNS[usize::from(!with_namespace)..if is_wide { COLUMNS.len() } else { NARROW }];
    let headings = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
    let cells = |row| columns.iter().map(|(_, cell)| cell(row).unwrap_or_else(|| "-".into())).collect();
    output::table_text(&[headings].into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>())
}

/// Why what is shown may not be the whole truth.
pub fn notes(controller: &Controller, observed: &Observed) -> Vec<String> {
    let olm = (*controller == Controller::Olm)
        .then(|| "OLM is running, so the statuses are its own, and marline writes nothing".to_owned());
    let unseen = observed.unseen();
    let unseen = (!unseen.is_empty()).then(|| format!("left out, since you may not read them: {}", unseen.join(", ")));
    olm.into_iter().chain(unseen).collect()
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    notes: Vec<String>,
    tree: Node,
}

impl Detail {
    pub fn of(operator: &Operator, observed: &Observed, controller: &Controller) -> Self {
        let mut checks = doctor::examine(observed, operator.namespace());
        checks.retain(|check| operator.lineage.members.iter().any(|csv| check.operator.as_deref() == Some(csv.name())));
        let case = Case { operator, observed, controller, checks: &checks };
        let (own, trouble) = (cause(&case), controller.trouble());
        let is_fault = |found: &Diagnosis| found.severity == Health::Fault;
        let cause = own.clone().filter(is_fault).or(trouble.clone().filter(is_fault)).or(own);
        let trouble = trouble.filter(|trouble| cause.as_ref() != Some(trouble)).map(|trouble| trouble.message);

        let of_note = [ConditionType::UpgradeWithheld, ConditionType::Deprecated];
        let conditions =
            operator.subscription.into_iter().flat_map(|found| of_note.map(|type_| found.condition(type_)));
        let remarks = conditions
            .filter(|condition| condition.is_true())
            .map(|remark| format!("{}: {}", remark.type_(), remark.message()));
        Self {
            row: Row::of(operator, cause, observed),
            notes: remarks.chain(trouble).chain(notes(controller, observed)).collect(),
            tree: tree::grow(&case),
        }
    }

    pub fn text(&self) -> String {
        let notes: String = self.notes.iter().map(|note| format!("Note:  {}\n", printable(note))).collect();
        let end = self.row.cause.as_ref().map_or("No fault was found.\n".into(), |cause| cause.describe(""));
        format!("{}\n{notes}{end}", self.tree.draw())
    }
}
