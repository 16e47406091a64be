//! What many seeds have in common, made once.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::outcome::Outcome;
use crate::releases::Sample;
use crate::simulation::{Simulation, YEAR};
use crate::{Checked, scenario};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub major: u8,
    pub one_pod: bool,
    pub other_webhooks: bool,
    pub other_selector: bool,
    pub renamed: bool,
    pub other_crd: bool,
    pub settings: bool,
    pub broken: bool,
}

impl Variant {
    pub fn next(self, broken: bool, rng: &mut Rng) -> Self {
        let mut changes = || rng.u8(..5) == 0;
        Self {
            major: self.major + 1,
            one_pod: self.one_pod,
            other_webhooks: self.other_webhooks ^ changes(),
            other_selector: self.other_selector ^ changes(),
            renamed: self.renamed ^ changes(),
            // The installer would refuse to drop a stored version.
            other_crd: self.other_crd | changes(),
            settings: self.settings ^ changes(),
            broken,
        }
    }

    fn sample(self) -> Sample {
        let traits = [
            (self.one_pod, Sample::with_one_pod as fn(Sample) -> Sample),
            (self.other_webhooks, Sample::with_other_webhooks),
            (self.other_selector, Sample::with_other_selector),
            (self.renamed, Sample::with_renamed_deployment),
            (self.other_crd, Sample::with_other_crd),
            (self.settings, Sample::with_settings),
            (self.broken, Sample::never_ready),
        ];
        traits.into_iter().filter(|(has, _)| *has).fold(Sample::version(self.major), |sample, (_, add)| add(sample))
    }
}

#[derive(Default)]
pub struct Library {
    samples: BTreeMap<Variant, Rc<Sample>>,
    outcomes: BTreeMap<Variant, Rc<Outcome>>,
    installs: BTreeMap<(Variant, i32), (Simulation, Checked)>,
}

impl Library {
    pub fn sample(&mut self, variant: Variant) -> Rc<Sample> {
        self.samples.entry(variant).or_insert_with(|| variant.sample().into()).clone()
    }

    pub fn fresh_install(&mut self, variant: Variant) -> Result<Rc<Outcome>, String> {
        if !self.outcomes.contains_key(&variant) {
            let (sample, mut simulation) = (self.sample(variant), Simulation::new());
            scenario::install_first(&mut simulation, &sample)?;
            self.outcomes.insert(variant, Outcome::like(&sample, &simulation.cluster).into());
        }
        Ok(self.outcomes[&variant].clone())
    }

    /// A cluster after its first install, and whether that kept the promises.
    pub fn installed(&mut self, variant: Variant, validity_years: i32) -> (Simulation, Checked) {
        let sample = self.sample(variant);
        let install = || {
            let mut simulation = Simulation::with_validity(YEAR * validity_years);
            let checked = scenario::install_first(&mut simulation, &sample);
            (simulation, checked)
        };
        self.installs.entry((variant, validity_years)).or_insert_with(install).clone()
    }
}
