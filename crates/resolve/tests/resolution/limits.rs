//! Malicious catalogs, designed to hang the resolver or overflow its stack.

use crate::constraints::{cel, of, scene};
use crate::scene::{resolves, run, says};

/// A package name for each number.
fn name(number: usize) -> String {
    format!("p{number}x")
}

/// An unsatisfiable pigeonhole problem: `a2` requires one more package than there are APIs, and each version of those
/// packages provides one of the APIs.
fn pigeonholes(holes: usize) -> String {
    let needs: String = (0..=holes).map(|pigeon| format!(" needs={}", name(pigeon))).collect();
    let versions = |pigeon| (1..=holes).map(move |hole| format!("{}{hole} gives=H{hole};", name(pigeon)));
    format!("a2 replaces=a1{needs}; {} b1 needs=c; c1;", (0..=holes).flat_map(versions).collect::<String>())
}

#[test]
fn a_search_that_is_too_long_is_cut_off_and_stops_no_other() {
    says(&[(pigeonholes(3) + "want a", "both provide API")]);
    let resolution = run(&(pigeonholes(14) + "want a; want b"));
    assert!(resolution.failures["a"].message.contains("more combinations"), "{resolution:?}");
    assert_eq!(resolution.groups.len(), 1);
    assert_eq!(resolution.groups[0].subscriptions, ["b"]);
}

#[test]
fn large_but_honest_problems_are_within_the_bound() {
    let chain = |end: &str| {
        let links: String = (0..300).map(|at| format!("{}1 needs={};", name(at), name(at + 1))).collect();
        format!("a1 needs={}; {links} {end}; want a", name(0))
    };
    assert_eq!(run(&chain(&format!("{}1", name(300)))).groups[0].choices.len(), 302);
    says(&[(chain(""), "That leads through 297 more requirements. ... No catalog has package p300x.")]);

    let versions: String = (1..=200).map(|at| format!("a{at} needs=b:{at}.0.0; b{at} gives=X{};", at.min(2))).collect();
    resolves(&[(format!("{versions} has c1 gives=X2; want a"), "b1 a1 [a]")]);

    let many: String = (0..200).map(|at| format!("{0}1; {0}2; has {0}1; want {0};", name(at))).collect();
    assert_eq!(run(&many).groups.len(), 200);
}

#[test]
fn a_costly_cel_rule_is_cut_off() {
    let nest = |step: &dyn Fn(String) -> String, core: &str| (0..24).fold(core.to_owned(), |inner, _| step(inner));
    let loops = nest(&|inner| format!("[1, 2, 3, 4, 5, 6, 7, 8].all(x, {inner})"), "true");
    let rules = [
        loops.clone(),
        nest(&|inner| format!("properties.exists(p, {inner})"), "false"),
        nest(&|inner| format!("{inner}.map(s, s + s + s + s)"), "['text']") + " == []",
        nest(&|inner| format!("{inner}.map(l, [l, l, l, l])"), "[1]") + " == []",
        "[1, 2, 3, 4].exists(x, [1, 2, 3, 4].exists(y, 'a'.matches('\\\\pL{900}' + string(x * 9 + y))))".to_owned(),
    ];
    says(&rules.map(|rule| (scene(cel(&rule)), "Its CEL rule costs more than marline allows.")));
    let ban = of("not", &[cel(&loops)]);
    says(&[(scene(ban.clone()), "costs more than marline allows")]);
    resolves(&[(format!("a1; has b1 ? {ban}; want a"), "a1 [a]")]);
}

#[test]
fn a_deep_cel_rule_does_not_overflow_the_stack() {
    let deep = |depth: usize| scene(cel(&format!("{}1{} != []", "[".repeat(depth), "]".repeat(depth))));
    resolves(&[(deep(90), "a1 [a]"), (deep(500), "a fails")]);
}
