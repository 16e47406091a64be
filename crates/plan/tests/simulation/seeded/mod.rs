//! Random histories of ten years, each drawn from a seed. See CONTRIBUTING.md.

mod damage;
mod events;
mod history;
mod library;
mod rest;
mod turns;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use self::events::Event;
use self::history::History;
use self::library::Library;

const SEEDS: Range<u64> = 0..60;

#[derive(Default)]
struct Tally {
    writes: u64,
    events: BTreeMap<Event, u64>,
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return SEEDS };
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok().zip(end.parse().ok()).map(|(first, end)| first..end),
        None => text.parse().ok().map(|seed: u64| seed..seed + 1),
    };
    seeds.filter(|seeds| !seeds.is_empty()).expect("SIMULATION_SEEDS must be a seed, such as 7, or a range, as 0..1000")
}

/// Returns the history, if a promise was broken, and which.
fn play(seed: u64, library: &mut Library, tally: &mut Tally) -> Result<(), (String, String)> {
    let mut history = History::new(seed, library, tally);
    let played = catch_unwind(AssertUnwindSafe(|| history.play())).unwrap_or_else(|_| Err("a panic".into()));
    played.map_err(|why| (history.describe(), why))
}

#[test]
fn ten_years() {
    let (seeds, began) = (seeds(), Instant::now());
    let (mut library, mut tally, mut failures) = (Library::default(), Tally::default(), 0);
    for seed in seeds.clone() {
        if let Err((history, why)) = play(seed, &mut library, &mut tally) {
            if failures == 0 {
                print!("{history}");
            }
            println!("seed {seed} fails: {why}");
            failures += 1;
        }
    }

    let (count, events) = (seeds.end - seeds.start, tally.events.values().sum::<u64>());
    println!("{count} seeds, {} writes, {events} events, in {:.1?}", tally.writes, began.elapsed());
    tally.events.iter().for_each(|(event, count)| println!("{count:>9} {event:?}"));
    assert_eq!(failures, 0, "seeds have failed; play one again with SIMULATION_SEEDS=<seed>");
    let missing: Vec<_> = Event::all().filter(|event| !tally.events.contains_key(event)).collect();
    assert!(missing.is_empty() || count < SEEDS.end, "these never happened: {missing:?}");
}

/// What each of these found is a guide only while histories are drawn as they are now.
#[test]
fn seeds_that_have_found_bugs() {
    let seeds = [
        (76, "an uninstall took running pods' rights away after a pause"),
        (88, "a lagging watch left a deleted release's bindings behind"),
        (124, "a Service left its pods before their orphaned ReplicaSet was seen"),
        (223, "a rollback moved webhooks to a Service whose pods were gone"),
        (254, "a renamed Deployment adopted an orphaned ReplicaSet, and scaled it down while it served"),
        (258, "webhooks moved to a Service before its pods were seen"),
        (268, "an old Service with no ready pod selected a renamed Deployment's"),
        (342, "a rotation rolled the pods of a Service that was pinned to them"),
        (382, "a dropped webhook came back to a Service that had lost its port"),
        (454, "a reinstall left a CRD in the form of an upgrade that never ended"),
        (459, "a rollout took the last pod of a Service that was pinned to it"),
        (501, "two rollbacks at once became an uninstall"),
        (761, "a caBundle that was repaired along with Retire did not restart the wait in Trust"),
        (840, "a rollback registered a webhook for pods whose Deployment was gone"),
        (1086, "a rotation whose next key was damaged was dropped half way"),
        (1320, "an uninstall left the conversion of a CRD that no watch had reported"),
        (2398, "an uninstall left a conversion that called an earlier install's Service"),
        (2447, "a Service was pinned to pods that a rollout was about to replace"),
        (3353, "an orphaned ReplicaSet and a renamed Deployment each waited for the other to go"),
        (4322, "a rollback waited for the Service of a release that had no pods"),
        (4722, "a second rollback kept an object of the release that it undid"),
        (5564, "a rollback to a broken release took the rights of the pods that served"),
        (8222, "a requested rotation was dropped when its next key was damaged at once"),
        (11648, "an uninstall missed a migration that no watch had reported, and left the conversion without pods"),
        (12300, "a rollback took the rights of a pod that no watch had reported"),
        (12985, "a ReplicaSet that was made a moment before its Deployment's selector changed ran for ever"),
        (14316, "an installer emptied a damaged caBundle"),
        (16120, "an old CSV that was deleted in mid-upgrade took the rights of its pods"),
        (16958, "a dropped Service's parts were left once its Secret had been deleted"),
        (17899, "a Deployment that a rollback had brought back stayed marked as unused"),
        (19807, "a webhook was registered for a pod that was about to start, and did not serve it"),
        (23642, "a rollback waited for an install that was refused because of the rollback"),
        (23848, "an uninstall left a conversion while no watch had reported the group"),
        (26227, "a damaged Secret was issued anew under pods that no webhook called yet"),
        (27398, "a Service was widened to another Deployment's pods, which no watch had reported"),
        (27709, "a rollback to a broken release took the rights of ready pods that no webhook called"),
        (40020, "an uninstall left bindings while no watch had reported them or the group"),
        (57613, "an uninstall counted its patience from an earlier rollback, and took the account of running pods"),
        (68119, "a rollback to a broken release took the rights of pods that were about to start"),
        (77705, "a clock that jumped made a new CSV look old, and its unreported bindings were left"),
    ];
    let (mut library, mut tally) = Default::default();
    for (seed, bug) in seeds {
        if let Err((history, why)) = play(seed, &mut library, &mut tally) {
            panic!("{history}seed {seed} fails: {why}\nit once found that {bug}");
        }
    }
}

/// Keys are random, so nothing that decides the course of a history may depend on one.
#[test]
fn a_seed_replays() {
    let describe = |seed| {
        let (mut library, mut tally) = Default::default();
        let mut history = History::new(seed, &mut library, &mut tally);
        (history.play(), history.describe())
    };
    (0..3).for_each(|seed| assert_eq!(describe(seed), describe(seed)));
}
