//! Registers webhooks and APIServices, each only while the pods behind it answer for it.

use bundle_schema::api::WebhookDescription;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::rollout::{self, Rollout};
use super::{Pass, pods};
use crate::group::Targets;
use crate::json::Json;
use crate::model::{Action, Key, Kind, Object, Question, Write};
use crate::render::{Release, admission, apis, backend};
use crate::{drift, names};

/// What the active release and the one that it replaces have to register.
pub struct Registering<'r, 'a> {
    pub release: &'r Release,
    /// The release whose definitions hold until the cut-over.
    pub older: Option<&'r Release>,
    pub rollout: &'r Rollout<'a>,
    pub certificates: &'r Certificates,
}

#[derive(Default)]
pub struct Registered<'a> {
    /// Registrations that no running release should have.
    pub stale: Vec<&'a Object>,
    /// What the release declares and is not live yet.
    pub missing: Vec<Key>,
    /// A match condition names marline's user, as it was when last asked.
    pub assumes_identity: bool,
}

impl<'a> Pass<'a, '_> {
    pub(super) fn register(&mut self, what: &Registering) -> Registered<'a> {
        let mut registered = Registered { stale: self.registrations(), ..Registered::default() };
        let is_same =
            |a: &WebhookDescription, b: &WebhookDescription| a.generate_name == b.generate_name && a.type_ == b.type_;
        let older =
            || what.older.into_iter().flat_map(|older| older.admission_webhooks().map(move |webhook| (older, webhook)));

        let mut awaited = Vec::new();
        for own in what.release.admission_webhooks() {
            let (release, webhook) = older().find(|(_, old)| is_same(old, own)).unwrap_or((what.release, own));
            if !self.ensure_webhook(release, webhook, what, &mut registered) {
                registered.missing.push(admission::key(self.namespace(), own));
                awaited.push(own);
            }
        }
        // What this release drops went before its pods started. If they never come up, the old pods carry on.
        if what.rollout.is_stalled() {
            for (release, webhook) in
                older().filter(|(_, old)| !what.release.admission_webhooks().any(|own| is_same(old, own)))
            {
                self.ensure_webhook(release, webhook, what, &mut registered);
            }
        }
        // A webhook that only changes its name stays until its successor is there.
        registered.stale.retain(|live| {
            let (service, rules) = (&live["webhooks"][0]["clientConfig"]["service"], &live["webhooks"][0]["rules"]);
            !awaited.iter().any(|own| {
                admission::kind(own) == live.key.kind
                    && service["path"].text() == own.webhook_path
                    && service["port"] == own.port()
                    && *rules == admission::rules(own)
            })
        });
        self.ensure_api_services(what, &mut registered);
        registered
    }

    /// True if the webhook is live.
    fn ensure_webhook(
        &mut self,
        release: &Release,
        webhook: &WebhookDescription,
        what: &Registering,
        registered: &mut Registered<'a>,
    ) -> bool {
        // OLM's configurations have generated names, and are found by their label.
        let name = names::label_value(&webhook.generate_name);
        let is_it = |live: &&Object| {
            live.key.kind == admission::kind(webhook)
                && (live.label(names::WEBHOOK_NAME) == Some(&name)
                    || live["webhooks"][0]["name"] == webhook.generate_name)
        };
        let live = self
            .view
            .get(&admission::key(self.namespace(), webhook))
            .or_else(|| registered.stale.iter().copied().find(is_it));
        registered.stale.retain(|other| live.is_none_or(|live| live.key != other.key));

        let service = names::service(&webhook.deployment_name);
        let called = live.map(|live| live["webhooks"][0]["clientConfig"]["service"]["name"].text());
        if called.is_some_and(|called| self.must_stay_with(called, &service, what.rollout)) {
            return true;
        }
        let ca_bundle = match live {
            Some(_) => what.certificates.get(&service).and_then(|certificate| certificate.ca_bundle()),
            None if self.is_answered(&service, webhook.port(), what, |csv| declares(csv, webhook))
                && self.are_targets_labelled(what.release) =>
            {
                self.covering_bundle(&service, what.certificates)
            }
            None => None,
        };
        let Some(ca_bundle) = ca_bundle else { return live.is_some() };

        let identity = self.view.known(&Question::Identity).and_then(Value::as_str);
        let marline = identity.or(live.and_then(|live| live.annotation(names::EXEMPT_USER))).unwrap_or_default();
        let running: Vec<_> = what.older.into_iter().chain([what.release]).collect();
        let mut wanted = admission::render(release, webhook, &running, marline);
        registered.assumes_identity |= identity.is_none() && wanted.annotation(names::EXEMPT_USER).is_some();
        if let Some(live) = live {
            wanted = Object::at(live.key.clone(), wanted.value);
        }
        let mut wanted = drift::stamp(wanted);
        drift::keep_olms_hash(&mut wanted, live, names::WEBHOOK_HASH);
        let entry = &mut wanted.value["webhooks"][0];
        entry["clientConfig"]["caBundle"] = ca_bundle;
        let Some(live) = live else {
            self.write([Write::apply(wanted, None)]);
            return false;
        };

        let live_entry = live["webhooks"].find("name", &webhook.generate_name);
        if self.are_targets_labelled(what.release) || live_entry.is_null() {
            carry_expressions(&mut entry["namespaceSelector"], live_entry, live);
        } else {
            entry["namespaceSelector"] = live_entry["namespaceSelector"].clone();
        }
        // An apply leaves other managers' additions in place, and these would switch the webhook off or divert it.
        let is_foreign = |condition: &Value| entry["matchConditions"].find("name", condition["name"].text()).is_null();
        let has_additions = live["webhooks"].items().iter().any(|other| other["name"] != entry["name"])
            || live_entry["matchConditions"].items().iter().any(is_foreign)
            || !live_entry["clientConfig"]["url"].is_null()
            || live_entry["clientConfig"]["service"]["path"].is_string()
                && entry["clientConfig"]["service"]["path"].is_null();
        if has_additions {
            self.write([
                Write::to(live, Action::Patch(vec![Action::set("/webhooks", json!([entry]))])).about("webhooks")
            ]);
        } else {
            self.write(drift::ensure(wanted, Some(live)));
        }
        true
    }

    fn ensure_api_services(&mut self, what: &Registering, registered: &mut Registered<'a>) {
        let owned = |release: &'_ Release| release.csv.spec.apiservicedefinitions.owned.clone();
        let older = what.older.map(owned).unwrap_or_default();
        let returning = older.iter().filter(|_| what.rollout.is_stalled());
        let own = owned(what.release);
        let mut done = Vec::new();
        for api in own.iter().chain(returning) {
            let key = apis::api_service_key(api);
            if done.contains(&key) {
                continue;
            }
            let api = older.iter().find(|old| apis::api_service_key(old) == key).unwrap_or(api);
            let service = names::service(&api.deployment_name);
            let live = self.view.get(&key);
            let declares = |csv: &Object| {
                let mut owned = csv["spec"]["apiservicedefinitions"]["owned"].items().iter();
                owned.any(|other| other["group"] == api.group && other["version"] == api.version)
            };
            let ca_bundle = match live {
                Some(_) => what.certificates.get(&service).and_then(|certificate| certificate.ca_bundle()),
                None => self
                    .is_answered(&service, backend::api_port(api.container_port), what, declares)
                    .then(|| self.covering_bundle(&service, what.certificates))
                    .flatten(),
            };
            if let Some(ca_bundle) = ca_bundle {
                let mut wanted = drift::stamp(apis::api_service(what.release, api));
                wanted.value["spec"]["caBundle"] = ca_bundle;
                self.write(drift::ensure(wanted, live));
            }
            registered.stale.retain(|other| other.key != key);
            registered.missing.extend(live.is_none().then(|| key.clone()));
            done.push(key);
        }
    }

    /// Whether the pods behind a Service answer for something that is not registered: for the first time, or again.
    fn is_answered(
        &self,
        service: &str,
        port: i32,
        what: &Registering,
        is_declared_by: impl Fn(&Object) -> bool,
    ) -> bool {
        let rollout = what.rollout;
        let has_port = |live: &&Object| live["spec"]["ports"].items().iter().any(|open| open["port"] == port);
        let Some(live) = self.view.get(&Kind::SERVICE.key(self.namespace(), service)).filter(has_port) else {
            return false;
        };
        if !rollout.is_changing_release {
            // Once anything is registered, a repair does not wait for the operator's other Deployments.
            let is_behind = |workload: &&rollout::Workload| names::service(workload.wanted.name()) == service;
            return rollout.is_established()
                || !self.registrations().is_empty()
                    && rollout.workloads.iter().filter(is_behind).all(|workload| workload.is_established);
        }
        if rollout.are_old_pods_gone {
            return true;
        }
        let is_selected = |pod: &&Object| pod.labels().includes(&live["spec"]["selector"]);
        let answers = |pod: &Value| {
            self.lineage.members.iter().any(|csv| csv.name() == pods::release_of(pod) && is_declared_by(csv))
        };
        let is_stalled = |pod: &Value| rollout.is_stalled() && pods::release_of(pod) == self.csv.name();
        // A pod that is starting, or has yet to be made, will be called too.
        let is_harmless = |pod: &&Object| {
            let is_out = pod.is_deleting() || !pods::is_ready(pod) && (is_stalled(pod) || pods::fault(pod).is_some());
            !pods::serves(pod, service) || is_out || answers(pod)
        };
        let workloads = self.mounting_workloads(service);
        let mut templates = workloads.iter().map(|workload| &workload["spec"]["template"]);
        // The pods of a Deployment that has just been deleted are ready for a moment longer.
        workloads.iter().copied().any(rollout::is_serving)
            && is_declared_by(self.lineage.members[0])
            && self.ready_behind(service).iter().any(is_selected)
            && templates.all(|template| answers(template) || is_stalled(template))
            && pods::running(self.namespace(), self.view).unwrap_or_default().iter().all(is_harmless)
    }

    /// A selector on the group's label would miss a target that does not carry it yet.
    fn are_targets_labelled(&self, release: &Release) -> bool {
        let (Some(label), Targets::Some(targets)) = (release.membership.label(), &release.membership.targets) else {
            return true;
        };
        let mut namespaces = targets.iter().filter_map(|name| self.view.get(&Kind::NAMESPACE.named(name)));
        namespaces.all(|namespace| namespace.label(label).is_some() || namespace.is_deleting())
    }
}

fn declares(csv: &Object, webhook: &WebhookDescription) -> bool {
    let mut definitions = csv["spec"]["webhookdefinitions"].items().iter();
    definitions.any(|other| other["generateName"] == webhook.generate_name && other["type"] == json!(webhook.type_))
}

/// Some platforms add expressions to every `namespaceSelector`. The field is atomic, so an apply must repeat them.
fn carry_expressions(selector: &mut Value, live_entry: &Value, live: &Object) {
    let previous: Value = live.json_annotation(names::OWN_SELECTOR);
    let own = selector["matchExpressions"].items().to_vec();
    let mut expressions = live_entry["namespaceSelector"]["matchExpressions"].items().to_vec();
    expressions
        .retain(|expression| own.contains(expression) || !previous["matchExpressions"].items().contains(expression));
    let missing: Vec<_> = own.into_iter().filter(|expression| !expressions.contains(expression)).collect();
    expressions.extend(missing);
    if !expressions.is_empty() {
        selector["matchExpressions"] = expressions.into();
    }
}
