//! Issuing and reading certificates, and the policy that times them.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_pki::store::{AUTHORITY, CERTIFICATE, KEY};
use marline_pki::{Authority, Generation, Policy, PolicyError, Reloaded, SecretContent, ServiceName, Store};

const SERVICE: ServiceName = ServiceName { name: "widgets-service", namespace: "widgets" };
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const DAY: SignedDuration = SignedDuration::from_hours(24);

fn issue(service: ServiceName) -> Generation {
    Generation::issue(service, NOW, DAY * 365).expect("the names are legal")
}

fn secret_for(service: ServiceName) -> SecretContent {
    Store { serving: Some(issue(service)), ..Store::default() }.content()
}

#[test]
fn a_certificate_is_backdated_and_lasts_the_validity() {
    let generation = issue(SERVICE);
    assert_eq!(generation.not_before, NOW - SignedDuration::from_mins(5));
    assert_eq!(generation.issued_at(), NOW);
    assert_eq!(generation.not_after, NOW + DAY * 365);
}

#[test]
fn the_key_is_sec1_and_never_printed() {
    let secret = secret_for(SERVICE);
    assert!(secret.data[KEY].starts_with(b"-----BEGIN EC PRIVATE KEY-----\n"));
    assert!(format!("{:?}", Store::read(&secret, SERVICE).serving).len() < 80);
}

#[test]
fn every_field_of_a_store_survives_its_secret() {
    let store = Store {
        serving: Some(issue(SERVICE)),
        staged: Some(issue(SERVICE)),
        previous: vec![issue(SERVICE).authority, issue(SERVICE).authority],
        trusted_since: Some(NOW + SignedDuration::from_millis(250)),
        served_since: Some(NOW),
        requested: true,
        reloaded: Some(Reloaded { authority: "new".into(), pod_hashes: vec!["old".into(), "older".into()] }),
    };
    assert_eq!(Store::read(&store.content(), SERVICE), store);
}

#[test]
fn any_damage_reads_as_no_certificate() {
    let other = secret_for(SERVICE);
    for key in [AUTHORITY, CERTIFICATE, KEY] {
        for damage in [Vec::new(), b"garbage".to_vec(), vec![0xff; 64], other.data[key].clone()] {
            let mut secret = secret_for(SERVICE);
            secret.data.insert(key.into(), damage);
            assert_eq!(Store::read(&secret, SERVICE).serving, None, "{key}");
        }
    }
    let for_other_names = secret_for(ServiceName { namespace: "elsewhere", ..SERVICE });
    assert_eq!(Store::read(&for_other_names, SERVICE).serving, None);
}

#[test]
fn a_bundle_is_read_past_blocks_that_are_not_certificates() {
    let authority = issue(SERVICE).authority;
    let broken = "-----BEGIN CERTIFICATE-----\n!!!\n-----END CERTIFICATE-----\n";
    let bundle = format!("{broken}text\n{}", authority.pem().replace('\n', "\r\n"));
    assert_eq!(Authority::parse_bundle(bundle.as_bytes()), [authority]);
    assert_eq!(Authority::parse_bundle(b"\n"), []);
}

#[test]
fn rotation_starts_a_little_before_the_last_third() {
    let generation = issue(SERVICE);
    let third_left = generation.not_after - DAY * 365 / 3;
    let starts =
        ["a", "b", "c", "d"].map(|name| Policy::default().rotate_at(&generation, ServiceName { name, ..SERVICE }));
    assert!(starts.iter().all(|start| (third_left - DAY * 13..=third_left).contains(start)), "{starts:?}");
    assert!(starts.iter().any(|start| *start != starts[0]), "Services rotate at different times");
}

#[test]
fn a_policy_leaves_time_to_rotate() {
    let cases = [
        (60, 1, None),
        (60, 0, None),
        (60, 10, Some(PolicyError::NoTimeToRotate)),
        (9, 0, Some(PolicyError::Validity)),
        (i64::MAX, 1, Some(PolicyError::Validity)),
    ];
    for (validity, settle, error) in cases {
        let policy = Policy::new(SignedDuration::from_secs(validity), SignedDuration::from_secs(settle));
        assert_eq!(policy.err(), error, "{validity}s, {settle}s");
    }
}
