//! Version ranges and versions, one to a line.

use bundle_schema::{Range, Version, parse_version};

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let lines = || text.lines().take(6);
    let versions: Vec<_> = lines().filter_map(version).collect();
    let ranges: Vec<Range> = lines().filter_map(|line| line.parse().ok()).collect();
    for (a, b) in ranges.iter().zip(ranges.iter().cycle().skip(1)) {
        assert_eq!(&range(&a.to_string()), a);
        let either = range(&format!("{a} || {b}"));
        let both = Some(format!("{a} {b}")).filter(|both| !both.contains("||")).map(|both| range(&both));
        for version in &versions {
            assert_eq!(either.contains(version), a.contains(version) || b.contains(version), "{either}, {version}");
            if let Some(both) = &both {
                assert_eq!(both.contains(version), a.contains(version) && b.contains(version), "{both}, {version}");
            }
        }
    }
    // Each version is below, in or above any other version or wildcard.
    for bound in lines().filter(|line| !line.contains([' ', '|']) && line.starts_with(char::is_numeric)) {
        let sides = ["<", "=", ">"].map(|operator| format!("{operator}{bound}").parse::<Range>());
        if bound.split_whitespace().count() == 1 && sides.iter().all(Result::is_ok) {
            for version in &versions {
                let holding = sides.iter().flatten().filter(|side| side.contains(version));
                assert_eq!(holding.count(), 1, "{version} against {bound}");
            }
        }
    }
    !ranges.is_empty()
}

fn range(text: &str) -> Range {
    text.parse().unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

fn version(text: &str) -> Option<Version> {
    let lenient = parse_version(text).ok();
    if let Ok(strict) = Version::parse(text) {
        assert_eq!(lenient, Some(strict));
    }
    lenient.inspect(|version| assert!(range(&version.to_string()).contains(version), "{version}"))
}
