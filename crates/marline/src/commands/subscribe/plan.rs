//! Which catalog, channel and namespace a Subscription gets, and what must be written for it.

use anyhow::{Context, Result, anyhow, bail};
use bundle_schema::Range;
use marline_model::text;
use marline_plan::install::{self, Request};
use marline_plan::json::{self, Json};
use marline_plan::model::{Kind, Object, View, Write};
use marline_plan::{group, names};
use serde_json::{Value, json};

use super::Args;
use crate::cluster::Cluster;

/// Where OLM's users, and `marline setup`, keep the operators that watch all namespaces.
const SHARED_NAMESPACE: &str = "operators";

/// The Subscription, and the writes that make it and its place.
pub fn plan(args: &Args, offers: &[Value], cluster: &Cluster, view: &View) -> Result<(Object, Vec<Write>)> {
    let follower = |namespace: &str| {
        view.within(Kind::SUBSCRIPTION, namespace).into_iter().find(|live| live["spec"]["name"] == args.package)
    };
    let may_share = args.namespace.is_none() && args.target_namespace.is_empty() && cluster.namespace == "default";
    let home = args.namespace.as_deref().unwrap_or(&cluster.namespace);
    let live = follower(home).or_else(|| follower(SHARED_NAMESPACE).filter(|_| may_share));
    let (offer, channel) = choose(args, offers, live)?;

    let modes = &channel["currentCSVDesc"]["installModes"];
    let fits = |namespace: &str| match group::sole(namespace, view) {
        Ok(_) if modes.is_zero() => Ok(()),
        Ok(group) => group::Targets::of(group, view).unsupported_by(modes, namespace).map_or(Ok(()), |why| {
            Err(format!("{} does not fit {}: {why}; choose another namespace with -n", args.package, group.key))
        }),
        Err(fault) => Err(fault.message),
    };
    let is_shared = may_share && offer["catalogSourceNamespace"] != home && fits(SHARED_NAMESPACE).is_ok();
    let namespace = live.map_or(if is_shared { SHARED_NAMESPACE } else { home }, Object::namespace);

    let mut body = json!({
        "metadata": { "annotations": {
            names::VERSION_RANGE: args.range.as_ref().map(Range::to_string),
            names::APPROVAL_SCOPE: args.manual.then_some("subscription"),
        } },
        "spec": {
            "name": args.package, "channel": channel["name"],
            "source": offer["catalogSource"], "sourceNamespace": offer["catalogSourceNamespace"],
            "installPlanApproval": if args.manual { Some("Manual") } else { live.is_none().then_some("Automatic") },
        },
    });
    json::drop_nulls(&mut body);
    if let Some(live) = live {
        if !args.target_namespace.is_empty() {
            bail!("{} exists; edit the targets of its OperatorGroup, and leave --target-namespace out", live.key);
        }
        // Only what a flag names. Setting a Manual Subscription apart would release all that it holds up.
        if args.channel.is_none() {
            body["spec"].remove("channel");
        }
        if live["spec"]["installPlanApproval"] == "Manual" {
            body["metadata"]["annotations"].remove(names::APPROVAL_SCOPE);
        }
        if args.source.is_none() {
            body["spec"].keep(&["channel", "installPlanApproval"]);
        }
        let is_same = live["spec"].includes(&body["spec"])
            && live["metadata"]["annotations"].includes(&body["metadata"]["annotations"]);
        return Ok((live.clone(), (!is_same).then(|| Write::merge(live, body)).into_iter().collect()));
    }

    let request = Request {
        namespace: namespace.into(),
        targets: args.target_namespace.iter().cloned().collect(),
        ..Request::default()
    };
    let mut namespaces = request.targets.clone();
    namespaces.insert(namespace.into());
    let missing = namespaces.iter().map(|name| Kind::NAMESPACE.named(name)).filter(|key| view.get(key).is_none());
    let mut objects: Vec<_> = missing.map(|key| Object::at(key, json!({}))).collect();
    if view.within(Kind::OPERATOR_GROUP, namespace).is_empty() {
        // A catalog need not say which install modes a bundle has.
        let modes =
            if modes.is_zero() { json!([{ "type": "AllNamespaces", "supported": true }]) } else { modes.clone() };
        let head = Object::at(
            Kind::CSV.key(namespace, channel["currentCSV"].text()),
            json!({ "spec": { "installModes": modes } }),
        );
        objects.push(install::new_group(&head, &request).map_err(|why| anyhow!(why))?.0);
    } else if request.targets.is_empty() {
        fits(namespace).map_err(|why| anyhow!(why))?;
    } else {
        bail!("namespace {namespace} has an OperatorGroup already; edit its targets, and leave --target-namespace out");
    }
    let subscription = Object::at(Kind::SUBSCRIPTION.key(namespace, &args.package), body);
    Ok((subscription.clone(), objects.into_iter().chain([subscription]).map(Write::create).collect()))
}

/// The status of a PackageManifest, and one of its channels. What a Subscription has stays, unless a flag changes it.
fn choose<'a>(args: &Args, offers: &'a [Value], live: Option<&Object>) -> Result<(&'a Value, &'a Value)> {
    let kept = |field: &str| live.map(|live| live["spec"][field].text()).filter(|text| !text.is_empty());
    let (package, source) = (&args.package, args.source.as_deref().or(kept("source")));
    let offers = offers.iter().map(|offer| &offer["status"]);
    let namespace = kept("sourceNamespace").filter(|_| args.source.is_none());
    let is_asked_for = |offer: &&Value| {
        source.is_none_or(|source| offer["catalogSource"] == source)
            && namespace.is_none_or(|namespace| offer["catalogSourceNamespace"] == namespace)
    };
    let offer = offers.clone().find(is_asked_for).with_context(|| {
        let others = text::listing(offers.map(|offer| offer["catalogSource"].text()));
        format!(
            "{package} is not in the catalog {}, but in {others}; name one with --source",
            source.unwrap_or_default()
        )
    })?;

    let channels = &offer["channels"];
    let name = args.channel.as_deref().or(kept("channel")).unwrap_or(offer["defaultChannel"].text());
    let channel = channels.find("name", name);
    if channel.is_null() {
        let all = text::listing(channels.items().iter().map(|channel| channel["name"].text()));
        bail!("{package} has no channel {name}; it has {all}");
    }
    let versions = channel["entries"].items().iter().map(|entry| entry["version"].text());
    if let Some(range) = &args.range
        && !versions
            .clone()
            .any(|version| bundle_schema::parse_version(version).is_ok_and(|version| range.contains(&version)))
    {
        bail!("channel {name} of {package} has no version in {range}; it has {}", text::listing(versions));
    }
    Ok((offer, channel))
}
