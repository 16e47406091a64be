//! Every channel head of the real catalogs that MARLINE_CORPUS holds.

use std::path::Path;
use std::{env, fs};

use bundle_schema::Dependency;
use bundle_schema::catalog::{self, Catalog, Listing};
use marline_resolve::{Problem, Source, Want, resolve};

fn meets(package: &str, bundle: &Listing, dependency: &Dependency) -> bool {
    match dependency {
        Dependency::Package { name, range } => name == package && range.contains(&bundle.version),
        Dependency::Gvk(api) => bundle
            .provides
            .iter()
            .any(|it| (&*it.group, &*it.version, &*it.kind) == (&api.group, &api.version, &api.kind)),
        other => panic!("this test cannot judge {other}"),
    }
}

/// How many heads resolve, and how many fail.
fn heads(path: &Path) -> (usize, usize) {
    let reading = catalog::read(path);
    assert!(reading.is_whole() && !reading.catalog.packages().is_empty(), "{path:?}: {:?}", reading.findings);
    let (catalog, mut counts) = (&reading.catalog, (0, 0));
    for package in catalog.packages() {
        for channel in &package.channels {
            let head = package.bundle(&channel.head().unwrap().name).unwrap();
            let want = Want { package: package.name.to_string(), channel: channel.name.to_string(), ..Want::default() };
            *if resolves(catalog, want, head) { &mut counts.0 } else { &mut counts.1 } += 1;
        }
    }
    counts
}

fn resolves(catalog: &Catalog, want: Want, head: &Listing) -> bool {
    let ask = |want| {
        let sources = vec![Source { content: Some(catalog), ..Source::default() }];
        resolve(&Problem { sources, wants: vec![want], ..Problem::default() })
    };
    let resolution = ask(Want { starting_csv: head.name.to_string(), ..want.clone() });
    if let Some(failure) = resolution.failures.values().next() {
        let all = || catalog.packages().iter().flat_map(|it| it.bundles.iter().map(|bundle| (&*it.name, bundle)));
        let mut unmet = head.requires.iter().filter(|need| !all().any(|(package, it)| meets(package, it, need)));
        assert!(unmet.any(|need| failure.message.contains(&need.to_string())), "{}: {}", head.name, failure.message);
        return false;
    }
    assert_eq!(ask(want), resolution, "{} is not preferred", head.name);
    let [group] = &resolution.groups[..] else { panic!("{resolution:?}") };
    assert_eq!(group.choices.last().unwrap().csv, *head.name);
    let mut chosen: Vec<(&str, &Listing)> = Vec::new();
    for choice in &group.choices {
        let bundle = catalog.package(&choice.package).unwrap().bundle(&choice.csv).unwrap();
        let clashes = |other: &Listing| other.provides.iter().any(|api| bundle.provides.contains(api));
        assert!(!chosen.iter().any(|(package, other)| *package == choice.package || clashes(other)), "{group:?}");
        chosen.push((&choice.package, bundle));
        assert!(bundle.requires.iter().all(|need| chosen.iter().any(|it| meets(it.0, it.1, need))), "{group:?}");
    }
    true
}

#[test]
#[ignore = "needs MARLINE_CORPUS"]
fn every_channel_head_resolves_or_lacks_a_dependency() {
    let corpus = env::var_os("MARLINE_CORPUS").expect("MARLINE_CORPUS is not set");
    for name in ["community", "legacy"] {
        let folder = Path::new(&corpus).join("catalogs").join(name);
        let whole = heads(&folder);
        let each = fs::read_dir(folder).unwrap().map(|entry| heads(&entry.unwrap().path()));
        let alone = each.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
        eprintln!("{name}: heads that (resolve, fail): {whole:?} as a whole, {alone:?} with each package alone");
        assert_eq!(whole, (alone.0 + alone.1, 0));
    }
}
