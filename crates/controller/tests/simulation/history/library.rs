//! What many histories have in common, made once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use super::event::Traits;
use crate::outcome::Outcome;
use crate::releases::Sample;
use crate::scenario::{self, Installer};
use crate::simulation::{Simulation, YEAR};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u8,
    pub traits: Traits,
}

#[derive(Default)]
pub struct Library {
    samples: BTreeMap<Release, Rc<Sample>>,
    outcomes: BTreeMap<(Release, Installer), Rc<Outcome>>,
    installs: BTreeMap<(Release, Installer, i32), Simulation>,
}

impl Library {
    pub fn sample(&mut self, release: Release) -> Rc<Sample> {
        let changes = [
            (Traits::ONE_POD, Sample::with_one_pod as fn(Sample) -> Sample),
            (Traits::OTHER_WEBHOOKS, Sample::with_other_webhooks),
            (Traits::OTHER_SELECTOR, Sample::with_other_selector),
            (Traits::RENAMED, Sample::with_renamed_deployment),
            (Traits::OTHER_CRD, Sample::with_other_crd),
            (Traits::SETTINGS, Sample::with_settings),
            (Traits::RELOADS, Sample::reloading),
            (Traits::BROKEN, Sample::never_ready),
        ];
        let changes = changes.into_iter().filter(|(which, _)| release.traits.contains(*which));
        let make = || changes.fold(Sample::version(release.major), |sample, (_, change)| change(sample)).into();
        self.samples.entry(release).or_insert_with(make).clone()
    }

    pub fn fresh_install(&mut self, release: Release, installer: Installer) -> Result<Rc<Outcome>, String> {
        if !self.outcomes.contains_key(&(release, installer)) {
            let outcome = Outcome::like(&self.sample(release), &self.installed(release, installer, 1)?.cluster);
            self.outcomes.insert((release, installer), outcome.into());
        }
        Ok(self.outcomes[&(release, installer)].clone())
    }

    /// A cluster after its first install.
    pub fn installed(
        &mut self,
        release: Release,
        installer: Installer,
        validity_years: i32,
    ) -> Result<Simulation, String> {
        let sample = self.sample(release);
        Ok(match self.installs.entry((release, installer, validity_years)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let mut simulation = Simulation::with_validity(YEAR * validity_years);
                scenario::install_first(&mut simulation, &sample, installer)?;
                place.insert(simulation).clone()
            }
        })
    }
}
