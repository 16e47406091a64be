//! The benchmark at its smallest, for its counts. Times and memory are left to `e2e bench`.

use e2e::bench::{self, Installs, Setup};

const OPERATORS: usize = 3;
const MOST_WRITES_PER_OPERATOR: usize = 30;
/// The list of its pods, and a handshake with each of the two before its webhooks are registered.
const MOST_READS_PER_OPERATOR: usize = 3;
/// The CSV and its group; a Deployment, a Service, a Secret and two webhook configurations; an OperatorCondition; two
/// Roles, four bindings, and the ClusterRoles of two API versions (four each) and of the group (three); the release
/// record.
const OBJECTS_PER_OPERATOR: usize = 26;

#[tokio::test]
async fn an_install_takes_few_requests_and_the_floor_writes_the_same_objects() {
    let setup = Setup { operators: OPERATORS, with_crds: true, floor_concurrency: vec![OPERATORS] };

    let Installs { marline, floor, .. } = bench::installs(&setup).await.unwrap();

    assert!(marline.writes <= MOST_WRITES_PER_OPERATOR * OPERATORS, "{:#?}", marline.requests);
    assert!(marline.reads <= MOST_READS_PER_OPERATOR * OPERATORS, "{:#?}", marline.requests);
    let floor = floor.unwrap();
    assert_eq!(floor.objects, OBJECTS_PER_OPERATOR * OPERATORS);
    // Each object once, and each CSV's status.
    assert_eq!(floor.writes, floor.objects + OPERATORS);
}
