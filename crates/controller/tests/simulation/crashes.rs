//! The planner keeps its promises after whichever write marline is killed.
//!
//! Each scenario runs against a model of a cluster, once undisturbed and then once for each of marline's writes, with a
//! crash right after that one. The promises are checked after every write and every step of the model, and the
//! outcome whenever the cluster comes to rest. `--nocapture` shows the number of writes.

use std::env;
use std::path::Path;

use k8s_openapi::jiff::SignedDuration;
use marline_model::typed::{Service, Typed};
use marline_model::{Action, DrainStep, Kind, Write, secret};
use marline_pki::store::{HASH_ANNOTATION, ROTATE_REQUEST};
use marline_pki::{Authority, Step};

use crate::cluster::Cluster;
use crate::outcome::Outcome;
use crate::releases::{NAMESPACE, Sample};
use crate::scenario::{Stage, installed, like_fresh_install, must_pass, subscribed, survives_every_crash};
use crate::simulation::Simulation;
use crate::{Checked, ensure, olm};

#[test]
fn two_upgrades_in_a_row() {
    let stages = [Stage::upgrade(&Sample::version(2)), Stage::upgrade(&Sample::version(3).with_other_crd())];
    survives_every_crash("two upgrades", installed(&Sample::version(1)), &stages);
}

#[test]
fn an_upgrade_that_adds_and_drops_a_webhook() {
    let upgrade = Stage::upgrade(&Sample::version(2).with_other_webhooks());
    survives_every_crash("other webhooks", installed(&Sample::version(1)), &[upgrade]);
}

#[test]
fn an_upgrade_that_changes_the_selector() {
    let upgrade = Stage::upgrade(&Sample::version(2).with_other_selector());
    survives_every_crash("other selector", installed(&Sample::version(1)), &[upgrade]);
}

#[test]
fn an_upgrade_that_renames_the_deployment() {
    let upgrade = Stage::upgrade(&Sample::version(2).with_renamed_deployment().with_other_selector());
    survives_every_crash("renamed Deployment", installed(&Sample::version(1)), &[upgrade]);
}

#[test]
fn an_upgrade_that_renames_the_deployment_and_keeps_its_labels() {
    let upgrade = Stage::upgrade(&Sample::version(2).with_renamed_deployment());
    survives_every_crash("renamed Deployment, same labels", installed(&Sample::version(1)), &[upgrade]);
}

#[test]
fn a_rotation_of_pods_that_reload_restarts_none() {
    let release = Sample::version(1).reloading();
    let pods =
        |simulation: &Simulation| simulation.cluster.all(Kind::POD).map(|pod| pod.uid().to_owned()).collect::<Vec<_>>();
    let mut simulation = installed(&release);
    survives_every_crash("reload", simulation.clone(), &[Stage::new(request_rotation, like_fresh_install(&release))]);
    let before = pods(&simulation);
    for rotations in 1..=3 {
        must_pass("reload", &mut simulation, |simulation| {
            request_rotation(simulation).and_then(|()| simulation.run(|_| {}))
        });
        assert_eq!((simulation.rotations, pods(&simulation)), (rotations, before.clone()));
    }
}

#[test]
fn a_secret_that_is_put_back_from_a_backup_keeps_the_ca_that_pods_have_reloaded() {
    let release = Sample::version(1).reloading();
    let mut simulation = installed(&release);
    let backup = simulation.cluster.all(Kind::SECRET).next().unwrap().clone();
    must_pass("backup", &mut simulation, |simulation| {
        request_rotation(simulation)?;
        simulation.run(|_| {})?;
        let served = secret::read(simulation.cluster.get(&backup.key).unwrap()).unwrap().authorities();
        // No caBundle has its CA, so a pod that mounted it now would fail, whatever marline did.
        simulation
            .promises
            .excuses
            .lost
            .extend(secret::read(&backup).unwrap().authorities().iter().map(Authority::pem));
        simulation.cluster.put(backup.clone());
        let mut was_kept = false;
        simulation.run(|written| {
            was_kept |= secret::read(written.cluster.get(&backup.key).unwrap()).unwrap().previous == served
        })?;
        ensure!(was_kept, "the CA that the pods serve was dropped");
        like_fresh_install(&release).check(simulation)
    });
}

#[test]
fn a_subscription_and_its_upgrade() {
    let stage = |release: Sample| {
        let outcome = Outcome::like(&release, &subscribed(&release).cluster);
        Stage::new(move |simulation| simulation.publish(&release.bundle), outcome)
    };
    let stages = [Sample::version(1), Sample::version(2).with_settings().with_other_crd()].map(stage);
    survives_every_crash("Subscription", Simulation::new(), &stages);
}

#[test]
fn a_rotation() {
    let release = Sample::version(1);
    let rotation = Stage::new(request_rotation, like_fresh_install(&release));
    survives_every_crash("rotation", installed(&release), &[rotation]);
}

#[test]
fn an_upgrade_at_each_step_of_a_rotation() {
    let mut steps: Vec<(&str, Simulation)> = Vec::new();
    must_pass("rotation", &mut installed(&Sample::version(1)), |simulation| {
        request_rotation(simulation)?;
        simulation.run(|written| {
            let step = last_rotation_step(&written.cluster);
            if steps.last().is_none_or(|(last, _)| *last != step) {
                steps.push((step, written.clone()));
            }
        })
    });
    assert_eq!(steps.iter().map(|(step, _)| *step).collect::<Vec<_>>(), ["Stage", "Trust", "Serve", "Roll", "Retire"]);

    let stages = [Stage::upgrade(&Sample::version(2))];
    for (step, simulation) in steps {
        survives_every_crash(&format!("upgrade after {step}"), simulation, &stages);
    }
}

#[test]
fn a_failed_upgrade_and_its_rollback() {
    let (old, new) = (Sample::version(1), Sample::version(2).never_ready().with_other_webhooks());
    survives_every_crash("rollback", installed(&old), &[Stage::failed_upgrade(&old, &new), Stage::rollback(&old)]);
}

#[test]
fn a_rollback_restores_the_selector_the_crd_and_the_bundles_objects() {
    let old = Sample::version(1).with_settings();
    let new = Sample::version(2).with_settings().never_ready().with_other_selector().with_other_crd();
    let stages = [Stage::failed_upgrade(&old, &new), Stage::rollback(&old)];
    survives_every_crash("rollback of selector and CRD", installed(&old), &stages);
}

#[test]
fn a_rollback_and_a_further_upgrade_at_each_step_of_a_drain() {
    let (old, third) = (Sample::version(1).with_one_pod(), Sample::version(3).with_one_pod());
    let mut steps: Vec<(DrainStep, Simulation)> = Vec::new();
    must_pass("upgrade", &mut installed(&old), |simulation| {
        simulation.install(&Sample::version(2).with_one_pod().with_other_webhooks().bundle)?;
        simulation.run(|written| {
            let drain = written.cluster.all(Kind::SERVICE).find_map(|live| Service::of(live).drain());
            let has_new_pod = written.cluster.all(Kind::POD).count() > 1;
            let step = drain
                .map(|drain| drain.step)
                .filter(|step| has_new_pod && steps.last().is_none_or(|(last, _)| last != step));
            steps.extend(step.map(|step| (step, written.clone())));
        })
    });
    assert_eq!(
        steps.iter().map(|(step, _)| step.to_string()).collect::<Vec<_>>(),
        ["Hold", "Switch", "Reconnect", "Release"]
    );
    for (step, simulation) in steps {
        survives_every_crash(&format!("rollback at {step}"), simulation.clone(), &[Stage::rollback(&old)]);
        survives_every_crash(&format!("further upgrade at {step}"), simulation, &[Stage::upgrade(&third)]);
    }
}

#[test]
fn a_rollback_of_a_renamed_deployment() {
    let (old, new) = (Sample::version(1), Sample::version(2).never_ready().with_renamed_deployment());
    let stages = [Stage::failed_upgrade(&old, &new), Stage::rollback(&old)];
    survives_every_crash("rollback of a rename", installed(&old), &stages);
}

#[test]
fn a_chain_of_three_with_the_middle_one_broken() {
    let first = Sample::version(1);
    let stages =
        [Stage::failed_upgrade(&first, &Sample::version(2).never_ready()), Stage::upgrade(&Sample::version(3))];
    survives_every_crash("chain of three", installed(&first), &stages);
}

/// A webhook that outlived its pods would break the promise that every live one is answered.
#[test]
fn an_uninstall() {
    let delete_csv = |simulation: &mut Simulation| {
        simulation.promises.require_nothing();
        let write = Write::to(simulation.cluster.all(Kind::CSV).next().unwrap(), Action::Delete);
        simulation.command(&write)
    };
    survives_every_crash("uninstall", installed(&Sample::version(1)), &[Stage::new(delete_csv, Outcome::Uninstalled)]);
}

/// Pods keep their rights until they have stopped, however long ago their CSV was deleted.
#[test]
fn a_rollback_and_an_uninstall_that_marline_sees_an_hour_late() {
    let (old, new) = (Sample::version(1), Sample::version(2));
    must_pass("late deletions", &mut installed(&old), |simulation| {
        simulation.install(&new.bundle)?;
        let mut process = simulation.start_marline();
        simulation.catch_up(&mut process, &mut |_| {})?;
        simulation.run_without_marline(simulation.cluster.now + SignedDuration::from_mins(1))?;
        for release in [&new, &old] {
            let csv = simulation.cluster.get(&Kind::CSV.key(NAMESPACE, release.name())).unwrap();
            let delete = Write::to(csv, Action::Delete);
            simulation.promises.require_nothing();
            simulation.command(&delete)?;
            simulation.run_without_marline(simulation.cluster.now + SignedDuration::from_hours(1))?;
            simulation.run(|_| {})?;
        }
        Outcome::Uninstalled.check(simulation)
    });
}

#[test]
fn a_takeover_from_olm() {
    let release = Sample::version(1);
    let simulation = olm::sample(&release);
    let takeover = Stage::new(|_| Ok(()), Outcome::adopted_in_place(release.name(), &simulation.cluster));
    survives_every_crash("takeover", simulation, &[takeover]);
}

#[test]
#[ignore = "needs MARLINE_CORPUS"]
fn a_takeover_of_the_corpus_snapshot() {
    let corpus = env::var_os("MARLINE_CORPUS").expect("MARLINE_CORPUS is not set");
    let simulation = olm::widgets(&Path::new(&corpus).join("../snapshots/widgets.json"));
    let takeover = Stage::new(|_| Ok(()), Outcome::adopted_in_place(olm::CSV, &simulation.cluster));
    survives_every_crash("takeover of the snapshot", simulation, &[takeover]);
}

fn request_rotation(simulation: &mut Simulation) -> Checked {
    let write = Write::annotate(simulation.cluster.all(Kind::SECRET).next().unwrap(), ROTATE_REQUEST, "now");
    simulation.command(&write)
}

/// The step whose writes were made last, once a rotation has begun.
fn last_rotation_step(cluster: &Cluster) -> &'static str {
    let [secret, deployment] = [Kind::SECRET, Kind::DEPLOYMENT].map(|kind| cluster.all(kind).next().unwrap());
    let store = secret::read(secret).unwrap();
    let pod_hash = deployment["spec"]["template"]["metadata"]["annotations"][HASH_ANNOTATION].as_str();
    match store.step(pod_hash == secret.annotation(HASH_ANNOTATION)) {
        Step::Trust if store.trusted_since.is_some() => "Trust",
        Step::Stage | Step::Trust => "Stage",
        Step::Serve => "Serve",
        Step::Roll => "Roll",
        Step::Settled => "Retire",
    }
}
