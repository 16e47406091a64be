//! Versions and ranges follow blang/semver.

use bundle_schema::{Range, Version, parse_version};

#[test]
fn ranges_hold_the_versions_that_blangs_do() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("1.2.3", &["1.2.3", "1.2.3+build"], &["1.2.4", "1.2.3-rc.1"]),
        (">=1.0.0 <2.0.0", &["1.0.0", "1.5.0-beta", "2.0.0-rc.1"], &["1.0.0-rc.1", "2.0.0"]),
        ("> 1.0.0  <= 1.1.0", &["1.1.0"], &["1.0.0", "1.1.1"]),
        ("<1.0.0 || >2.0.0 !2.1.0", &["0.9.0", "2.2.0"], &["1.5.0", "2.1.0"]),
        ("==1.0.0-next", &["1.0.0-next"], &["1.0.0"]),
        ("1.2.x", &["1.2.0", "1.2.9"], &["1.1.9", "1.3.0"]),
        ("1.x", &["1.9.0"], &["2.0.0"]),
        ("1.x.x", &["1.0.9"], &["1.1.0"]),
        (">1.2.x", &["1.3.0"], &["1.2.9"]),
        (">=1.2.x", &["1.2.0"], &["1.1.9"]),
        ("<1.2.x", &["1.1.9"], &["1.2.0"]),
        ("<=1.2.x", &["1.2.9"], &["1.3.0"]),
        ("!=1.2.x", &[], &["1.1.0", "1.2.0", "1.3.0"]),
    ];
    for (text, inside, outside) in cases {
        let range: Range = text.parse().unwrap();
        let contains = |version: &&str| range.contains(&Version::parse(version).unwrap());
        assert!(inside.iter().all(contains) && !outside.iter().any(contains), "{text}");
        assert_eq!(range.to_string(), *text);
    }
}

#[test]
fn a_pin_means_what_an_admin_expects() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (">=1.2.0 <2.0.0", &["1.2.0", "1.9.9", "1.5.0-1"], &["2.0.0-rc.1", "2.0.0-0", "2.0.0", "1.2.0-rc.1"]),
        ("1.2.x", &["1.2.0", "1.2.9"], &["1.3.0-alpha", "1.2.0-alpha"]),
        ("<=1.2.x", &["1.2.9"], &["1.3.0-alpha"]),
        ("<1.2.x", &["1.1.9"], &["1.2.0-alpha"]),
        ("1.x", &["1.9.0"], &["2.0.0-alpha"]),
        ("1.x.x", &["1.0.0", "1.9.0"], &["0.9.0", "2.0.0-alpha", "2.0.0"]),
        ("!=1.2.x", &["1.1.9", "1.3.0"], &["1.2.0-alpha", "1.2.0", "1.2.9"]),
        ("<=2.0.0", &["2.0.0-rc.1", "2.0.0"], &["2.0.1-rc.1"]),
        ("<2.0.0-rc.2", &["2.0.0-rc.1"], &["2.0.0-rc.2"]),
        (">=2.0.0-rc.1 <2.0.0", &["2.0.0-rc.2"], &["2.0.0"]),
        ("<2.0.0 !2.0.0-rc.1", &["1.0.0"], &["2.0.0-rc.2"]),
        ("<2.0.0 || 2.0.0-rc.1", &["2.0.0-rc.1"], &["2.0.0-rc.2"]),
    ];
    for (text, inside, outside) in cases {
        let range = Range::pin(text).unwrap();
        let contains = |version: &&str| range.contains(&Version::parse(version).unwrap());
        assert!(inside.iter().all(contains) && !outside.iter().any(contains), "{text}");
    }
}

#[test]
fn other_range_languages_are_refused() {
    for text in ["", ">=", "1.0.0 ||", "^1.2.3", "~1.2.3", "1.2", ">=v1.0.0", "*", "x", "(1.0.0)", ">=1.0.0, <2.0.0"] {
        assert!(text.parse::<Range>().is_err(), "{text}");
    }
}

#[test]
fn versions_are_read_tolerantly() {
    let cases = [
        (" v1.2.3 ", Some("1.2.3")),
        ("1.25", Some("1.25.0")),
        ("2024.01.05", Some("2024.1.5")),
        ("1.2.3-rc.1+b", Some("1.2.3-rc.1+b")),
        ("1.2-rc", None),
        ("1.2.3.4", None),
        ("latest", None),
        ("", None),
    ];
    for (text, expected) in cases {
        assert_eq!(parse_version(text).ok().map(|version| version.to_string()).as_deref(), expected, "{text}");
    }
}
