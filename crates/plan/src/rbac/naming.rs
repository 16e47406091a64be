//! Where an operator's role can be written without giving its rules to anyone else.
//!
//! A binding names its role, and grants whatever that role comes to hold. A namespace's admin may bind a role that
//! holds only rights of their own, and then wait for marline to fill it in. So a role is created or widened only under
//! a name that nobody else's binding refers to. If the usual name is not free, it gets a number.
//!
//! Kubernetes cannot check for a binding and create a Role in one step. A binding that came between the two is no newer
//! than the Role, which is then given up for one with the next name.

use std::borrow::Cow;

use marline_model::json::Json;
use marline_model::typed::{Binding, Role, Typed};
use marline_model::{Index, Key, Kind, Object, Question, View};
use marline_render::permissions::{self, Grant};

use super::allowed::has_rules;

/// A name that is safe to use, and what is there under it.
pub struct SafeName<'a> {
    pub name: String,
    pub role: Option<Cow<'a, Object>>,
    pub binding: Option<Cow<'a, Object>>,
    /// The operator's Roles under earlier names that someone else had bound before they were created.
    pub leaking: Vec<Cow<'a, Object>>,
}

/// `find` looks a role or a binding up.
pub fn safe_name<'a>(
    grant: &Grant,
    scope: &str,
    csv: &Key,
    view: &View,
    find: impl Fn(&Key) -> Option<Cow<'a, Object>>,
) -> SafeName<'a> {
    let rules = grant.rules_in(scope);
    let name_of = |number: u64| if number == 1 { grant.name.clone() } else { format!("{}-{number}", grant.name) };
    // In a target namespace, its admin could be binding a role at the very moment that marline fills it in. So one that
    // was edited there is left alone, and a name that marline has moved on from is not used again.
    let is_in_a_target = !["", &csv.namespace].contains(&scope);
    let has_moved_on = |number: u64| {
        let [next, _] = permissions::keys(scope, &name_of(number + 1));
        is_in_a_target && find(&next).is_some_and(|role| role.is_labelled_for(csv))
    };
    let mut leaking = Vec::new();
    let try_name = |number: u64| {
        let name = name_of(number);
        let [role_key, binding_key] = permissions::keys(scope, &name);
        let (role, binding) = (find(&role_key), find(&binding_key));
        let is_leaking = |role: &Cow<Object>| {
            let others = view.by_index(Kind::ROLE_BINDING, Index::BindsRole(scope.into(), name.clone()));
            let mut earlier = others.into_iter().chain(binding.as_deref()).filter(|it| it.created() <= role.created());
            earlier.any(|binding| gives_to_others(Binding::of(binding), &role_key, grant, csv))
                && has_rules(Role::of(role), &rules)
        };
        if is_in_a_target && role.as_ref().is_some_and(is_leaking) {
            leaking.extend(role.filter(|role| role.is_labelled_for(csv)));
            return None;
        }
        // A binding's role cannot be changed, so one to another role is someone else's.
        if binding.as_ref().is_some_and(|binding| Binding::of(binding).role() != role_key) {
            return None;
        }
        let may_widen =
            |role: &Object| role.is_labelled_for(csv) && Role::of(role).aggregation_rule().is_null() && !is_in_a_target;
        let is_usable = role.as_ref().is_some_and(|role| has_rules(Role::of(role), &rules))
            || role.as_ref().is_none_or(|role| may_widen(role))
                && !has_moved_on(number)
                && !is_bound_by_others(&role_key, grant, csv, view);
        is_usable.then_some((name, role, binding))
    };
    let (name, role, binding) =
        (1..).find_map(try_name).expect("a name is taken only by an object, and those are finite");
    SafeName { name, role, binding, leaking }
}

/// Whether [`safe_name`] could have given this name to a role whose usual name is `usual`.
pub fn is_named_after(name: &str, usual: &str) -> bool {
    let numbered = name.rsplit_once('-').filter(|(_, number)| number.parse::<u64>().is_ok());
    name == usual || numbered.is_some_and(|(start, _)| start == usual)
}

fn gives_to_others(binding: &Binding, role: &Key, grant: &Grant, csv: &Key) -> bool {
    let operator = Some((csv.namespace.as_str(), grant.service_account_name.as_str()));
    binding.role() == *role && binding.service_accounts().any(|bound| bound != operator)
}

fn is_bound_by_others(role: &Key, grant: &Grant, csv: &Key, view: &View) -> bool {
    let gives_it_to_others = |binding: &Binding| gives_to_others(binding, role, grant, csv);
    if role.kind == Kind::CLUSTER_ROLE {
        return view.select(Index::BindsClusterRole(role.name.clone())).into_iter().any(gives_it_to_others);
    }
    // The watch on bindings may be behind the one that reported the Role's deletion.
    let listed = || view.ask(Question::List(Kind::ROLE_BINDING, role.namespace.clone())).items();
    view.within(Kind::ROLE_BINDING, &role.namespace).into_iter().map(Binding::of).any(gives_it_to_others)
        || listed().iter().any(|binding| gives_it_to_others(&Object::new(Kind::ROLE_BINDING, binding.clone()).into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use marline_model::{Answers, Cache};
    use marline_render::Owner;

    fn rules(verbs: &[&str]) -> Vec<Value> {
        vec![json!({ "verbs": verbs, "apiGroups": [""], "resources": ["resourcequotas"] })]
    }

    fn csv() -> Key {
        Kind::CSV.key("home", "widgets.v1")
    }

    /// One of the operator's, created at the second 5.
    fn role(scope: &str, name: &str, verbs: &[&str]) -> Object {
        let metadata = json!({ "labels": Owner::labels_naming(&csv()), "creationTimestamp": "2027-01-01T00:00:05Z" });
        let [key, _] = permissions::keys(scope, name);
        Object::at(key, json!({ "metadata": metadata, "rules": rules(verbs) }))
    }

    /// A tenant's, to the role `usual`.
    fn binding(namespace: &str, name: &str, role_kind: Kind, second: u8) -> Object {
        let mut body = permissions::binding(role_kind, "usual", "target", "tenant");
        body["metadata"]["creationTimestamp"] = format!("2027-01-01T00:00:{second:02}Z").into();
        Object::at(Kind::ROLE_BINDING.key(namespace, name), body)
    }

    #[test]
    fn a_role_is_filled_in_only_under_a_name_that_nobody_else_has_bound() {
        let (whole, narrow) =
            (|scope| role(scope, "usual", &["get", "delete"]), |scope| role(scope, "usual", &["get"]));
        let trap = |namespace, second| binding(namespace, "trap", Kind::ROLE, second);
        // The scope, what is there, the name to use, and how many Roles are to go.
        let cases = [
            ("target", vec![], "usual", 0),
            ("target", vec![trap("target", 1)], "usual-2", 0),
            ("target", vec![trap("elsewhere", 1), whole("target")], "usual", 0),
            ("target", vec![narrow("target")], "usual-2", 0),
            ("target", vec![role("target", "usual-2", &["get", "delete"])], "usual-2", 0),
            // Whoever binds the whole Role holds its rules already.
            ("target", vec![whole("target"), trap("target", 6)], "usual", 0),
            ("target", vec![whole("target"), trap("target", 5)], "usual-2", 1),
            ("target", vec![whole("target"), binding("target", "usual", Kind::ROLE, 1)], "usual-2", 1),
            ("home", vec![narrow("home")], "usual", 0),
            ("home", vec![narrow("home"), trap("home", 6)], "usual-2", 0),
            ("", vec![narrow(""), trap("target", 6)], "usual", 0),
            ("", vec![narrow(""), binding("target", "trap", Kind::CLUSTER_ROLE, 6)], "usual-2", 0),
        ];
        for (scope, objects, name, leaking) in cases {
            let (mut cache, answers) = (Cache::default(), Answers::new());
            for object in &objects {
                cache.insert(object.clone());
            }
            let grant = Grant {
                name: "usual".into(),
                service_account_name: "operator".into(),
                rules: rules(&["get", "delete"]),
                cluster_wide: scope.is_empty(),
                limited_to: None,
            };
            let view = View::new(&cache, &answers);
            let found = safe_name(&grant, scope, &csv(), &view, |key| view.get(key).map(Cow::Borrowed));
            assert_eq!((found.name.as_str(), found.leaking.len()), (name, leaking), "{scope:?} with {objects:?}");
        }
    }
}
