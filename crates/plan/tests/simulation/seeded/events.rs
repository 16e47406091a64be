//! What admins, the network and the clock do to marline.

use k8s_openapi::jiff::SignedDuration;
use marline_compat::storage_version;
use marline_pki::store::ROTATE_REQUEST;
use marline_plan::model::{Action, Kind, Object, Write};
use marline_plan::names;
use serde_json::json;

use super::history::{History, weighted};
use crate::simulation::YEAR;
use crate::{Checked, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Install,
    Reinstall,
    Upgrade,
    BrokenUpgrade,
    Rollback,
    Uninstall,
    RotationRequest,
    CaBundleDrift,
    SecretDrift,
    ServiceDrift,
    DeploymentDrift,
    WebhookDrift,
    RbacDrift,
    LaggingWatch,
    LostRequest,
    LostAnswer,
    Crash,
    ClockForward,
    ClockBack,
    /// A write of marline's that a stale cache, or a race, made the server refuse.
    StaleWrite,
    /// One that marline has finished.
    Rotation,
}

/// What gives marline work, with its weight. One that is impossible at the moment is drawn again.
pub const CAUSES: [(Event, u32); 13] = [
    (Event::Install, 40),
    (Event::Reinstall, 40),
    (Event::Upgrade, 5),
    (Event::BrokenUpgrade, 2),
    (Event::Rollback, 15),
    (Event::Uninstall, 4),
    (Event::RotationRequest, 3),
    (Event::CaBundleDrift, 4),
    (Event::SecretDrift, 4),
    (Event::ServiceDrift, 3),
    (Event::DeploymentDrift, 3),
    (Event::WebhookDrift, 3),
    (Event::RbacDrift, 3),
];

/// What gets in its way.
pub const FAULTS: [(Event, u32); 6] = [
    (Event::LaggingWatch, 3),
    (Event::LostRequest, 3),
    (Event::LostAnswer, 3),
    (Event::Crash, 4),
    (Event::ClockForward, 2),
    (Event::ClockBack, 2),
];

const LAGGING_KINDS: [Kind; 12] = [
    Kind::CLUSTER_ROLE_BINDING,
    Kind::CRD,
    Kind::CSV,
    Kind::DEPLOYMENT,
    Kind::MUTATING,
    Kind::OPERATOR_GROUP,
    Kind::POD,
    Kind::REPLICA_SET,
    Kind::ROLE,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::VALIDATING,
];
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

impl Event {
    pub fn all() -> impl Iterator<Item = Self> {
        CAUSES.into_iter().chain(FAULTS).map(|(event, _)| event).chain([Self::StaleWrite, Self::Rotation])
    }
}

impl History<'_> {
    pub fn happen_one_of(&mut self, events: &[(Event, u32)]) -> Checked {
        loop {
            let event = weighted(&mut self.rng, events);
            if self.is_possible(event) {
                return self.happen(event);
            }
        }
    }

    fn is_possible(&self, event: Event) -> bool {
        let is_installed = !self.installed().is_empty();
        match event {
            Event::Install => self.releases.is_empty(),
            Event::Reinstall => !self.releases.is_empty() && !is_installed,
            Event::Upgrade | Event::BrokenUpgrade => is_installed,
            Event::Uninstall => is_installed && self.are_all_enrolled(),
            Event::Rollback => self.can_roll_back(),
            Event::LaggingWatch | Event::Crash => self.process.is_some(),
            Event::LostRequest | Event::LostAnswer | Event::ClockForward | Event::ClockBack => true,
            _ => !self.targets(event).is_empty(),
        }
    }

    pub fn can_roll_back(&self) -> bool {
        matches!(self.installed()[..], [.., _, newest] if newest["status"]["phase"] != "Succeeded")
            && self.are_all_enrolled()
    }

    /// A CSV that is deleted before it has marline's finalizer takes with it the list of what its installer made.
    fn are_all_enrolled(&self) -> bool {
        self.installed().iter().all(|csv| csv.has_finalizer(names::FINALIZER))
    }

    pub fn happen(&mut self, event: Event) -> Checked {
        self.simulation.journal.expect_more();
        match event {
            // These count once they have hit a write.
            Event::LostRequest | Event::LostAnswer => {
                self.losses.extend([event].repeat(self.rng.usize(1..4)));
                return Ok(());
            }
            Event::Install | Event::Reinstall | Event::Upgrade | Event::BrokenUpgrade => return self.install(event),
            Event::Rollback => self.roll_back(),
            Event::Uninstall => self.uninstall(),
            Event::RotationRequest => {
                let secret = self.target(event);
                self.announce(event, &secret.key)?;
                self.simulation.command(&Write::annotate(&secret, ROTATE_REQUEST, "now"))
            }
            Event::LaggingWatch => (0..self.rng.u8(1..4)).try_for_each(|_| self.delay_a_watch()),
            Event::Crash => self.crash(),
            Event::ClockForward | Event::ClockBack => self.set_clock(event),
            _ => self.damage(event),
        }?;
        self.count(event);
        Ok(())
    }

    pub fn announce(&mut self, event: Event, detail: impl std::fmt::Display) -> Checked {
        self.note(format!("== {event:?}: {detail}"))
    }

    fn install(&mut self, event: Event) -> Checked {
        self.latest = self.latest.next(event == Event::BrokenUpgrade, &mut self.rng);
        let sample = self.library.sample(self.latest);
        self.announce(event, format!("{:?}", self.latest))?;
        self.releases.insert(sample.name().into(), self.latest);
        self.simulation.promises.excuses.broken_release |= self.latest.broken;
        let Some(refusal) = self.simulation.try_install(&sample.bundle)? else {
            self.count(event);
            return Ok(());
        };
        ensure!(self.simulation.cluster.all(Kind::CSV).any(Object::is_deleting), "the install is refused: {refusal}");
        self.note(format!("refused: {refusal}"))
    }

    fn roll_back(&mut self) -> Checked {
        let newest = self.installed().pop().unwrap().clone();
        if self.rng.bool() {
            self.announce(Event::Rollback, "by marline rollback")?;
            return self.simulation.roll_back(newest.name());
        }
        self.announce(Event::Rollback, "by deleting the CSV")?;
        self.simulation.command(&Write::to(&newest, Action::Delete))
    }

    fn uninstall(&mut self) -> Checked {
        let migrates = self.rng.bool();
        self.announce(Event::Uninstall, if migrates { "by marline uninstall" } else { "by deleting the CSVs" })?;
        self.simulation.promises.require_nothing();
        let migration =
            |crd: &Object| Write::to(crd, Action::Status(json!({ "storedVersions": [storage_version(&crd["spec"])] })));
        let mut writes: Vec<_> = self.simulation.cluster.all(Kind::CRD).filter(|_| migrates).map(migration).collect();
        writes.extend(self.installed().into_iter().filter_map(Write::delete));
        writes.iter().try_for_each(|write| self.simulation.command(write))
    }

    fn delay_a_watch(&mut self) -> Checked {
        let kind = self.rng.choice(LAGGING_KINDS).unwrap();
        let longest = weighted(&mut self.rng, &[(MINUTE / 12, 1), (MINUTE * 2, 2)]);
        let lag = self.up_to(longest);
        self.process.as_mut().unwrap().watches.delay(kind, lag);
        self.announce(Event::LaggingWatch, format!("{} by {lag:#}", kind.plural))
    }

    fn crash(&mut self) -> Checked {
        let longest = weighted(&mut self.rng, &[(MINUTE / 12, 2), (MINUTE, 2), (DAY, 1)]);
        let outage = self.up_to(longest);
        (self.process, self.back_at) = (None, self.simulation.cluster.steady() + outage);
        self.writes.clear();
        self.pause = SignedDuration::ZERO;
        self.announce(Event::Crash, format!("for {outage:#}"))
    }

    fn set_clock(&mut self, event: Event) -> Checked {
        let farthest = if event == Event::ClockForward { YEAR * 8 } else { DAY * 30 };
        let longest = weighted(&mut self.rng, &[(MINUTE, 2), (DAY, 1), (farthest, 1)]);
        let jump = self.up_to(longest);
        self.announce(event, format!("by {jump:#}"))?;
        let cluster = &mut self.simulation.cluster;
        if event == Event::ClockForward {
            cluster.now += jump;
        } else {
            self.turned_back_at = self.turned_back_at.max(cluster.now);
            cluster.set_clock_back(jump);
        }
        // Certificates are backdated by more than a small jump, and replaced long before they expire.
        self.simulation.promises.excuses.expiry |= jump > MINUTE;
        self.rested_at = 0;
        self.simulation.record("the clock has jumped")?;
        // The time has passed for pods too.
        self.simulation.run_without_marline(self.simulation.cluster.now)
    }
}
