//! Which namespaces an OperatorGroup targets, and whether a CSV can be its member.

use marline_model::typed::{Csv, Namespace, OperatorGroup};
use marline_model::{Index, Key, Kind, Problem, Reason, View, names, text};
use marline_render::{Membership, Targets};

pub fn targets(group: &OperatorGroup, view: &View) -> Targets {
    if group.lists_targets() {
        return Targets::Some(group.target_namespaces().filter(|name| !name.is_empty()).map(String::from).collect());
    }
    if !group.has_selector() {
        return Targets::All;
    }
    let selected = view.matching(Index::All, |namespace: &Namespace| group.picks(namespace));
    Targets::Some(selected.into_iter().map(|namespace| namespace.name().to_owned()).collect())
}

/// In the one OperatorGroup of the CSV's namespace, if the CSV supports its targets.
pub fn membership(csv: &Csv, view: &View) -> Result<Membership, Problem> {
    membership_in(sole(csv.namespace(), view)?, csv, view)
}

/// The membership that a CSV had before its namespace's OperatorGroups went wrong, so that what runs is still repaired.
pub fn last_membership(csv: &Csv, view: &View) -> Option<Membership> {
    let group = view.find(&Kind::OPERATOR_GROUP.key(csv.namespace(), csv.annotation(names::OPERATOR_GROUP)?))?;
    membership_in(group, csv, view).ok().or_else(|| {
        let targets = Targets::last(csv)?;
        Some(Membership { namespace_selector: targets.by_name(), ..Membership::new(group, targets) })
    })
}

fn membership_in(group: &OperatorGroup, csv: &Csv, view: &View) -> Result<Membership, Problem> {
    let targets = targets(group, view);
    if targets.listed().is_empty() {
        let fix = "name one, or label one to match its selector";
        return Err(Problem::new(Reason::NoTargetNamespaces, &group.key, "targets no namespace", fix));
    }
    match targets.unsupported_by(csv.install_modes(), csv.namespace()) {
        Some(cause) => Err(Problem::new(
            Reason::UnsupportedOperatorGroup,
            "",
            cause,
            format!("change the targets of {}", group.key),
        )),
        None => Ok(Membership::new(group, targets)),
    }
}

/// The user that writes for the CSVs of a namespace, if an OperatorGroup there names a ServiceAccount. It holds
/// whatever else is wrong: a tenant must not gain marline's rights by adding a second OperatorGroup.
pub fn scoped_user(namespace: &str, view: &View) -> Option<String> {
    Some(names::account_user(namespace, scoped_account(namespace, view)?))
}

/// The name of that user's ServiceAccount.
pub fn scoped_account<'a>(namespace: &str, view: &View<'a>) -> Option<&'a str> {
    view.list(namespace).into_iter().find_map(OperatorGroup::service_account)
}

/// What a status in `namespace` may call an object. Where an OperatorGroup names a ServiceAccount, the namespace is a
/// tenant's, who is not told of other namespaces.
pub fn named_for(namespace: &str, key: &Key, view: &View) -> String {
    let is_hidden = !["", namespace].contains(&key.namespace.as_str()) && scoped_account(namespace, view).is_some();
    if is_hidden { format!("another namespace's {}", key.kind.name) } else { key.to_string() }
}

/// The one OperatorGroup of a namespace.
pub fn sole<'a>(namespace: &str, view: &View<'a>) -> Result<&'a OperatorGroup, Problem> {
    let problem = |reason, cause: &str, fix| Problem::new(reason, format!("namespace {namespace}"), cause, fix);
    match view.list::<OperatorGroup>(namespace)[..] {
        [] => Err(problem(Reason::NoOperatorGroup, "has no OperatorGroup", "create one")),
        [group] => Ok(group),
        ref groups => {
            let cause = format!("has the OperatorGroups {}", text::listing(groups.iter().map(|group| group.name())));
            Err(problem(Reason::TooManyOperatorGroups, &cause, "delete all but one"))
        }
    }
}
