//! The commands of docs/getting-started.md work as they are written, on an empty cluster.

use e2e::{Cluster, Registry, SampleBundle, SampleCatalog};

const PAGE: &str = include_str!("../../../docs/getting-started.md");

/// The words of each line of the page's first block, without the program's name.
fn commands() -> Vec<Vec<&'static str>> {
    let block = PAGE.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    assert!(include_str!("../../../README.md").contains(block), "the README has other commands");
    block.lines().map(|line| line.strip_prefix("marline ").unwrap().split(' ').collect()).collect()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn three_commands_lead_from_an_empty_cluster_to_a_running_operator() {
    let [mut setup, subscribe, status] = commands().try_into().unwrap();
    let registry = Registry::start().await.unwrap();
    // The sample operator goes by the name that the page uses.
    let bundle = SampleBundle::new(subscribe[1].strip_suffix("-operator").unwrap());
    let image = registry.push_bundle(&bundle, "bundle:v1").await.unwrap();
    let catalog =
        registry.push_catalog(&SampleCatalog::new().by_image(&bundle, &image), "catalog:latest").await.unwrap();
    // The node pulls no image, so marline's own can stay as written.
    setup.extend(["--catalog", &catalog, "--", "--insecure-registry", registry.host()]);

    let cluster = Cluster::start_empty().await.unwrap();
    cluster.marline(&setup).await.unwrap().succeeded().unwrap();
    cluster.marline(&subscribe).await.unwrap().succeeded().unwrap();
    let table = cluster.marline(&status).await.unwrap().succeeded().unwrap().stdout;

    assert!(table.lines().any(|row| row.contains(subscribe[1]) && row.contains("Succeeded")), "{table}");
    let templates = cluster.namespaced(bundle.templates("v1"), "default").dry_run();
    templates.create(&bundle.template("v1", "small", 1)).await.unwrap();
    let refusal = templates.create(&bundle.template("v1", "large", 11)).await.unwrap_err().to_string();
    assert!(refusal.contains("denied the request"), "{refusal}");
}
