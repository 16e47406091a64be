//! Compares the resolver with a brute-force search over every set of bundles.

use std::collections::{BTreeMap, BTreeSet};

use marline_resolve::{Choice, Resolution};

use crate::oracle::{Bundle, CATALOGS, Case, World, meets};
use crate::scene::{run, summary};

const SEEDS: u64 = 1000;

fn is_met(world: &[&Bundle], package: char) -> bool {
    world.iter().any(|it| it.package == package && it.needs.iter().all(|need| meets(world, *need)))
}

/// Keeps only the sets of bundles that pass `test`, unless none does. Returns whether any did.
fn narrow<'a>(worlds: &mut Vec<World<'a>>, test: impl Fn(&World<'a>) -> bool) -> bool {
    let is_possible = worlds.iter().any(&test);
    worlds.retain(|world| !is_possible || test(world));
    is_possible
}

/// The packages whose Subscriptions are met, and what the order of preference picks.
fn preferred(case: &Case) -> (Vec<char>, World<'_>) {
    let mut worlds = case.worlds();
    let wanted = case.wants.iter().map(|want| want.package);
    let met: Vec<_> = wanted.clone().filter(|it| narrow(&mut worlds, |world| is_met(world, *it))).collect();
    let mut picked = World::new();
    for package in wanted {
        let mut options = case.options(package).into_iter().flatten();
        picked.extend(options.find(|option| narrow(&mut worlds, |world| world.contains(option))));
    }
    picked.extend(case.installed.iter().filter(|csv| case.want(csv.package).is_none()));
    let mut next = 0;
    while let Some(dependent) = picked.get(next).copied() {
        let is_whole = dependent.catalog.is_some() || met.contains(&dependent.package);
        for need in &dependent.needs {
            if !meets(&picked, *need) && (is_whole || case.installed.iter().any(|csv| csv.passes(*need))) {
                let mut candidates: Vec<_> = case.listed.iter().filter(|it| it.passes(*need)).collect();
                candidates.sort_by_key(|it| (it.catalog != case.home(dependent), it.catalog, it.package, !it.version));
                picked.push(candidates.into_iter().find(|it| narrow(&mut worlds, |all| all.contains(it))).unwrap());
            }
        }
        next += 1;
    }
    (met, picked)
}

fn applied<'a, 'c>(case: &'a Case, choices: impl Iterator<Item = &'c Choice>) -> World<'a> {
    let mut world: World = case.installed.iter().collect();
    for choice in choices {
        let catalog = CATALOGS.iter().position(|name| *name == choice.source.to_string());
        let bundle = case.listed.iter().find(|it| it.catalog == catalog && it.name() == choice.csv).unwrap();
        world.retain(|csv| choice.replaces != Some(csv.name()));
        assert!(world.iter().all(|other| other.package != bundle.package));
        assert_eq!(choice.subscription, case.want(bundle.package).map(|want| want.package.to_string()));
        world.push(bundle);
    }
    world
}

fn subset<T>(items: &[T], mask: usize) -> impl Iterator<Item = &T> {
    items.iter().enumerate().filter(move |(at, _)| mask >> at & 1 == 1).map(|(_, item)| item)
}

fn are_independent(case: &Case, parts: &[Vec<Choice>]) -> bool {
    (0..1 << parts.len()).all(|mask| case.allows(&applied(case, subset(parts, mask).flatten())))
}

/// Whether every new dependency in `part` is necessary when `part` is applied alone.
fn is_lean(case: &Case, part: &[Choice]) -> bool {
    let mut dependencies = part.iter().filter(|choice| choice.subscription.is_none());
    dependencies.all(|dependency| !case.allows(&applied(case, part.iter().filter(|other| *other != dependency))))
}

fn check_choice(case: &Case, resolution: &Resolution) -> Result<(), String> {
    let (met, picked) = preferred(case);
    let world = applied(case, resolution.groups.iter().flat_map(|group| &group.choices));
    let is_sound = |world: &[&Bundle]| case.allows(world) && met.iter().all(|package| is_met(world, *package));
    let is_extra = |it: &&Bundle| it.catalog.is_some() && case.want(it.package).is_none();
    let (extras, kept): (World, World) = world.iter().copied().partition(is_extra);
    let with = |mask| kept.iter().chain(subset(&extras, mask)).copied().collect::<World>();
    let failed = case.wants.iter().map(|want| want.package).filter(|it| !met.contains(it)).map(String::from);
    let passed_over = met.iter().filter(|package| {
        let options = case.options(**package);
        options.len() > 1 && options.last().unwrap().is_some_and(|csv| world.contains(&csv))
    });
    let mut said = resolution.failures.values().chain(resolution.withheld.values()).map(|it| &it.message);
    let faults = [
        (!failed.collect::<BTreeSet<_>>().iter().eq(resolution.failures.keys()), "others fail"),
        (!is_sound(&world), "an invariant is broken"),
        (!world.iter().all(|it| picked.contains(it)), "a choice is not the preferred one"),
        (!picked.iter().all(|it| is_extra(it) || world.contains(it)), "a choice is missing"),
        ((0..(1 << extras.len()) - 1).any(|mask| is_sound(&with(mask))), "a dependency is needless"),
        (passed_over.into_iter().any(|it| !resolution.withheld.contains_key(&it.to_string())), "no word of a step"),
        (said.any(|message| message.starts_with("Its requirements") || message.contains("combinations")), "no cause"),
    ];
    faults.iter().find(|fault| fault.0).map_or(Ok(()), |(_, fault)| {
        Err(format!("{fault}; expected {:?}", picked.iter().map(|it| it.name()).collect::<Vec<_>>()))
    })
}

fn check_groups(case: &Case, resolution: &Resolution) -> Result<(), String> {
    let parts: Vec<_> = resolution.groups.iter().map(|group| group.choices.clone()).collect();
    if !are_independent(case, &parts) {
        return Err("the groups depend on each other".into());
    }
    let mut seen: BTreeSet<_> = resolution.failures.keys().collect();
    for (index, group) in resolution.groups.iter().enumerate() {
        if group.subscriptions.is_empty() || !group.subscriptions.iter().all(|name| seen.insert(name)) {
            return Err("a group has no Subscription of its own".into());
        }
        let changed = group.choices.iter().filter(|choice| choice.subscription.is_some()).count();
        let can_split = |mask: usize| {
            let mut finer = parts.clone();
            finer[index] = subset(&group.choices, mask).cloned().collect();
            finer.push(subset(&group.choices, !mask).cloned().collect());
            are_independent(case, &finer) && is_lean(case, &finer[index]) && is_lean(case, &finer[parts.len()])
        };
        // Only check groups in which every Subscription changes. The missing dependencies of an unchanged Subscription
        // stay in one group, although they could safely be split.
        if changed == group.subscriptions.len() && (1..(1 << group.choices.len()) - 1).any(can_split) {
            return Err("a group could be smaller".into());
        }
    }
    Ok(())
}

#[test]
fn the_resolver_agrees_with_an_exhaustive_search() {
    let (mut seen, mut wrong) = (BTreeMap::new(), Vec::new());
    for seed in 0..SEEDS {
        let case = Case::random(seed);
        let resolution = run(&case.scene());
        if let Err(fault) = check_choice(&case, &resolution).and_then(|()| check_groups(&case, &resolution)) {
            wrong.push(format!(
                "seed {seed}: {fault}\n{}{} {:?}\n",
                case.scene(),
                summary(&resolution),
                resolution.failures
            ));
        }
        let choices = || resolution.groups.iter().flat_map(|group| &group.choices);
        for (feature, is_present) in [
            ("a failure", !resolution.failures.is_empty()),
            ("a withheld step", !resolution.withheld.is_empty()),
            ("an upgrade", choices().any(|choice| choice.replaces.is_some())),
            ("a dependency", choices().any(|choice| choice.subscription.is_none())),
            ("several groups", resolution.groups.len() > 1),
            ("a shared group", resolution.groups.iter().any(|group| group.subscriptions.len() > 1)),
        ] {
            *seen.entry(feature).or_insert(0) += u64::from(is_present);
        }
    }
    assert!(wrong.is_empty(), "{} are wrong:\n{}", wrong.len(), wrong[..wrong.len().min(4)].concat());
    assert!(seen.values().all(|count| *count > SEEDS / 20), "the cases are too dull: {seen:?}");
    eprintln!("of {SEEDS} cases: {seen:?}");
}

#[test]
fn an_answer_given_before_a_catalog_is_read_still_holds_afterwards() {
    let mut answered = 0;
    for seed in 0..SEEDS / 4 {
        let mut case = Case::random(seed);
        let half_read = |case: &Case| run(&case.scene().replace("priority=1;", "priority=1 unread;"));
        let parts: Vec<_> = half_read(&case).groups.into_iter().map(|group| group.choices).collect();
        assert!(are_independent(&case, &parts), "seed {seed}");
        case.wants.truncate(1);
        let early = half_read(&case);
        if early.failures.values().all(|failure| failure.awaits.is_none()) {
            assert_eq!(summary(&early), summary(&run(&case.scene())), "seed {seed}\n{}", case.scene());
            answered += u64::from(!early.groups.is_empty());
        }
    }
    assert!(answered > SEEDS / 40, "{answered}");
}
