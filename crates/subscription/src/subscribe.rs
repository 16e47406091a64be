//! What `marline subscribe` writes: which catalog, channel and namespace a Subscription gets.

use std::collections::BTreeSet;

use bundle_schema::Range;
use marline_model::json::{self, Json};
use marline_model::typed::{PackageChannel, PackageManifest, Subscription};
use marline_model::{Key, Kind, Object, View, Write, names, text};
use marline_plan::{group, install};
use serde_json::{Value, json};

use crate::catalog_inputs::{exclusion, group_without_global_catalogs};

/// Where OLM's users, and `marline setup`, keep the operators that watch all namespaces.
const SHARED_NAMESPACE: &str = "operators";

/// The command's flags. What they leave out of an existing Subscription stays as it is.
pub struct Request<'a> {
    pub package: &'a str,
    pub channel: Option<&'a str>,
    pub range: Option<&'a Range>,
    pub is_manual: bool,
    pub source: Option<&'a str>,
    pub namespace: Option<&'a str>,
    /// The kubeconfig context's.
    pub default_namespace: &'a str,
    pub targets: &'a [String],
}

/// The Subscription, and the writes that make it, its namespace and its OperatorGroup, in order. `offers` are the
/// package's PackageManifests, best first. An error is for the terminal.
pub fn plan(request: &Request, offers: &[Value], view: &View) -> Result<(Key, Vec<Write>), String> {
    let existing = |namespace: &str| {
        view.list::<Subscription>(namespace).into_iter().find(|live| live.package() == request.package)
    };
    let may_share = request.namespace.is_none() && request.targets.is_empty() && request.default_namespace == "default";
    let home = request.namespace.unwrap_or(request.default_namespace);
    let live = existing(home).or_else(|| existing(SHARED_NAMESPACE).filter(|_| may_share));
    let offers = usable(offers, live.map_or(home, |live| live.namespace()), view)?;
    let (offer, channel) = choose(request, &offers, live)?;
    let mut body = json!({
        "metadata": { "annotations": {
            names::VERSION_RANGE: request.range.map(Range::to_string),
            names::APPROVAL_SCOPE: request.is_manual.then_some("subscription"),
        } },
        "spec": {
            "name": request.package,
            "channel": channel.name(),
            "source": offer.source(),
            "sourceNamespace": offer.source_namespace(),
            "installPlanApproval":
                if request.is_manual { Some("Manual") } else { live.is_none().then_some("Automatic") },
        },
    });
    json::drop_nulls(&mut body);
    if let Some(live) = live {
        return Ok((live.key.clone(), Vec::from_iter(update(request, live, body)?)));
    }
    let is_shared = may_share
        && offer.source_namespace() != home
        && group_without_global_catalogs(SHARED_NAMESPACE, view).is_none()
        && fits(request, channel, SHARED_NAMESPACE, view).is_ok();
    let key = Kind::SUBSCRIPTION.key(if is_shared { SHARED_NAMESPACE } else { home }, request.package);
    let objects =
        surroundings(request, channel, &key.namespace, view)?.into_iter().chain([Object::at(key.clone(), body)]);
    Ok((key, objects.map(Write::create).collect()))
}

/// The offers that a Subscription in `namespace` may take.
fn usable<'a>(offers: &'a [Value], namespace: &str, view: &View) -> Result<Vec<&'a PackageManifest>, String> {
    let offers = offers.iter().map(PackageManifest::of);
    let Some(group) = group_without_global_catalogs(namespace, view) else { return Ok(offers.collect()) };
    let own: Vec<_> = offers.filter(|offer| offer.source_namespace() == namespace).collect();
    if own.is_empty() { Err(exclusion(group).to_string()) } else { Ok(own) }
}

fn update(request: &Request, live: &Subscription, mut body: Value) -> Result<Option<Write>, String> {
    if !request.targets.is_empty() {
        return Err(format!(
            "{} exists; edit the targets of its OperatorGroup, and leave --target-namespace out",
            live.key
        ));
    }
    if request.channel.is_none() {
        body["spec"].remove("channel");
    }
    // An approval scope of its own would release all the Subscriptions that a Manual one holds up.
    if live.is_manual() {
        body["metadata"]["annotations"].remove(names::APPROVAL_SCOPE);
    }
    if request.source.is_none() {
        body["spec"].keep(&["channel", "installPlanApproval"]);
    }
    let is_same = live["spec"].includes(&body["spec"]) && live.annotations().includes(&body["metadata"]["annotations"]);
    Ok((!is_same).then(|| Write::merge(live, body)))
}

/// The namespaces and the OperatorGroup that do not exist yet.
fn surroundings(
    request: &Request,
    channel: &PackageChannel,
    namespace: &str,
    view: &View,
) -> Result<Vec<Object>, String> {
    let namespaces: BTreeSet<&str> = request.targets.iter().map(String::as_str).chain([namespace]).collect();
    let missing = namespaces.into_iter().map(|name| Kind::NAMESPACE.named(name)).filter(|key| view.get(key).is_none());
    let mut objects: Vec<_> = missing.map(|key| Object::at(key, json!({}))).collect();
    if view.within(Kind::OPERATOR_GROUP, namespace).is_empty() {
        let (stated, assumed) =
            (channel.head().install_modes().json(), json!([{ "type": "AllNamespaces", "supported": true }]));
        let spec = json!({ "installModes": if stated.is_zero() { &assumed } else { stated } });
        let head = Object::at(Kind::CSV.key(namespace, channel.current_csv()), json!({ "spec": spec })).into();
        let request = install::Request { targets: request.targets.iter().cloned().collect(), ..Default::default() };
        objects.push(install::new_group(&head, &request).map_err(|problem| problem.to_string())?.0);
    } else if request.targets.is_empty() {
        fits(request, channel, namespace, view)?;
    } else {
        return Err(format!(
            "namespace {namespace} has an OperatorGroup already; edit its targets, and leave --target-namespace out"
        ));
    }
    Ok(objects)
}

/// Whether the channel's newest CSV supports the targets of the namespace's OperatorGroup.
fn fits(request: &Request, channel: &PackageChannel, namespace: &str, view: &View) -> Result<(), String> {
    let (group, modes) =
        (group::sole(namespace, view).map_err(|problem| problem.to_string())?, channel.head().install_modes());
    match group::targets(group, view).unsupported_by(modes, namespace).filter(|_| !modes.json().is_zero()) {
        Some(why) => {
            Err(format!("{} does not fit {}: {why}; choose another namespace with -n", request.package, group.key))
        }
        None => Ok(()),
    }
}

fn choose<'a>(
    request: &Request,
    offers: &[&'a PackageManifest],
    live: Option<&Subscription>,
) -> Result<(&'a PackageManifest, &'a PackageChannel), String> {
    let (package, offers) = (request.package, offers.iter().copied());
    let source = request.source.or(live.map(Subscription::source).filter(|source| !source.is_empty()));
    let namespace = live.and_then(Subscription::source_namespace).filter(|_| request.source.is_none());
    let is_asked_for = |offer: &&PackageManifest| {
        source.is_none_or(|source| offer.source() == source)
            && namespace.is_none_or(|namespace| offer.source_namespace() == namespace)
    };
    let offer = offers.clone().find(is_asked_for).ok_or_else(|| {
        let (asked, others) = (source.unwrap_or_default(), text::listing(offers.map(PackageManifest::source)));
        format!("{package} is not in the catalog {asked}, but in {others}; name one with --source")
    })?;
    let name = request.channel.or(live.and_then(Subscription::channel)).unwrap_or(offer.default_channel());
    let channel = offer.channels().find(|channel| channel.name() == name).ok_or_else(|| {
        format!("{package} has no channel {name}; it has {}", text::listing(offer.channels().map(PackageChannel::name)))
    })?;
    let versions = channel.entries().map(|entry| entry.version());
    if let Some(range) = request.range
        && !versions
            .clone()
            .any(|version| bundle_schema::parse_version(version).is_ok_and(|version| range.contains(&version)))
    {
        return Err(format!(
            "channel {name} of {package} has no version in {range}; it has {}",
            text::listing(versions)
        ));
    }
    Ok((offer, channel))
}
