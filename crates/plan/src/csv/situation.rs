//! What the first steps of the active CSV have worked out, and the later ones read.

use super::certificates::Certificates;
use super::drain::Drains;
use super::observed::Observed;
use super::rollout::Rollout;
use super::wanted::Wanted;

#[derive(Clone, Copy)]
pub struct Situation<'s, 'a> {
    pub observed: &'s Observed<'a>,
    pub wanted: &'s Wanted<'s>,
    pub rollout: &'s Rollout<'s>,
    pub certificates: &'s Certificates,
    pub drains: &'s Drains,
}
