//! When each upgrade and each kill happens.

use std::time::Duration;

use fastrand::Rng;

const UPGRADE_EVERY: Duration = Duration::from_secs(20);
const KILL_EVERY: Duration = Duration::from_secs(30);
const LONGEST_DOWNTIME: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub(super) struct Timetable {
    pub length: Duration,
    /// Spread over the whole run. The operators are upgraded in turn, in a shuffled order.
    pub upgrades: Vec<Upgrade>,
    /// In the first half only, so that one process lives long enough to show a leak.
    pub kills: Vec<Kill>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Upgrade {
    pub at: Duration,
    pub operator: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Kill {
    pub at: Duration,
    pub downtime: Duration,
}

impl Timetable {
    pub fn new(operators: usize, length: Duration, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut order: Vec<_> = (0..operators).collect();
        random.shuffle(&mut order);
        let upgrades = moments(UPGRADE_EVERY, length, random.fork()).zip(order.into_iter().cycle());
        let upgrades = upgrades.map(|(at, operator)| Upgrade { at, operator }).collect();
        let kills = moments(KILL_EVERY, length / 2, random.fork());
        let kills = kills.map(|at| Kill { at, downtime: LONGEST_DOWNTIME.mul_f64(random.f64()) }).collect();
        Self { length, upgrades, kills }
    }
}

/// One random moment in each whole `period` of `length`.
fn moments(period: Duration, length: Duration, mut random: Rng) -> impl Iterator<Item = Duration> {
    let starts = (0..).map(move |index| period * index).take_while(move |start| *start + period <= length);
    starts.map(move |start| start + period.mul_f64(random.f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_is_upgraded_alike_and_the_second_half_has_no_kill() {
        let length = Duration::from_secs(20 * 60);
        for seed in 0..20 {
            let timetable = Timetable::new(20, length, seed);
            let upgrades_of = |operator| timetable.upgrades.iter().filter(|each| each.operator == operator).count();
            assert!((0..20).all(|operator| upgrades_of(operator) == 3));
            assert!(timetable.upgrades.is_sorted_by_key(|upgrade| upgrade.at));
            assert_eq!(timetable.kills.len(), 20);
            assert!(timetable.kills.iter().all(|kill| kill.at < length / 2));
            assert_eq!(timetable, Timetable::new(20, length, seed));
            assert_ne!(timetable, Timetable::new(20, length, seed + 1));
        }
    }
}
