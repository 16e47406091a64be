//! A requirement, as a predicate on a single bundle.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bundle_schema::api::GroupVersionKind;
use bundle_schema::catalog::Api;
use bundle_schema::{Constraint, Dependency, Range};
use serde_json::Value;

use crate::bundle::{Bundle, Item, Origin, json};
use crate::rules::Rules;
use crate::words::{brief, list};
use crate::work::Work;

const MOST_CONSTRAINTS_REREAD: usize = 16;

pub struct Need<'a> {
    pub id: usize,
    pub dependency: Arc<Dependency>,
    /// One of the bundles that have this requirement. All of them are from the same catalog, which is searched first
    /// for a provider.
    pub dependent: Item<'a>,
    /// Set for a negative constraint, meaning one that a bundle without properties would pass. It installs nothing, and
    /// instead forbids every bundle that fails it.
    pub forbids: bool,
    /// Set once a CEL rule in it has exceeded its cost limit.
    pub too_costly: Cell<bool>,
    /// Caches `Universe::near`: the candidates among the installed CSVs and the Subscriptions' bundles.
    pub near: OnceCell<Vec<Item<'a>>>,
    /// Caches `Universe::far`: the candidates that would be new dependencies.
    pub far: OnceCell<Vec<Item<'a>>>,
    advice: OnceCell<Vec<String>>,
}

/// A key for looking up a requirement's candidates in a catalog's index, which avoids testing every bundle.
pub enum Clue<'d> {
    Package(&'d str),
    Api(Api),
}

impl<'a> Need<'a> {
    pub fn new(id: usize, dependency: Arc<Dependency>, dependent: Item<'a>) -> Self {
        let forbids = matches!(&*dependency, Dependency::Constraint { constraint, .. } if blank_passes(constraint));
        let (too_costly, near, far, advice) = Default::default();
        Self { id, dependency, dependent, forbids, too_costly, near, far, advice }
    }

    /// Whether the requirement selects `bundle`: the bundle meets it or, for a negative constraint, is forbidden by it.
    pub fn names(&self, bundle: &Bundle, rules: &Rules, work: &Work) -> bool {
        work.note(1);
        match (&*self.dependency, bundle.origin) {
            (_, Origin::Unread { need }) => need == self.id,
            _ if self.forbids && bundle.is_elsewhere => false,
            (Dependency::Package { name, range }, _) => is_release(bundle, name, range),
            (Dependency::Gvk(api), _) => provides(bundle, api),
            (Dependency::Label(label), _) => bundle.has_label(label),
            (Dependency::Constraint { constraint, .. }, _) => {
                let passed = passes(constraint, bundle, rules, work);
                self.too_costly.set(self.too_costly.get() || passed.is_none());
                passed == Some(!self.forbids)
            }
        }
    }

    /// The reason why this requirement can never be met, if it is an empty `any` constraint. The catalog reader adds
    /// such a constraint to a bundle whose entry it could not fully decode.
    pub fn flaw(&self) -> Option<String> {
        match &*self.dependency {
            Dependency::Constraint { failure_message, constraint: Constraint::Any(members) } => {
                (members.is_empty() && !failure_message.is_empty()).then(|| brief(failure_message))
            }
            _ => None,
        }
    }

    /// Every `failureMessage` in the constraint. The parsed form keeps only the outermost, so the nested ones are read
    /// again from the raw `olm.constraint` property.
    fn advice(&self, outermost: &str) -> &[String] {
        self.advice.get_or_init(|| {
            let stated = self.dependent.properties.iter().filter(|it| &*it.type_ == "olm.constraint");
            let mut values = stated.take(MOST_CONSTRAINTS_REREAD).map(|property| json(property));
            let is_this = |value: &Value| {
                Dependency::parse("olm.constraint", value).is_some_and(|it| it.as_ref() == Ok(&*self.dependency))
            };
            let members = values.find(|value| !inner_messages(value).is_empty() && is_this(value)).unwrap_or_default();
            let all = [outermost].into_iter().chain(inner_messages(&members)).filter(|text| !text.is_empty());
            all.map(|text| format!("\"{}\"", brief(text))).collect()
        })
    }

    /// The packages and APIs under which to look for candidates. `None` if every bundle has to be tested.
    pub fn clues(&self) -> Option<Vec<Clue<'_>>> {
        match &*self.dependency {
            Dependency::Package { name, .. } => Some(vec![Clue::Package(name)]),
            Dependency::Gvk(api) => Some(vec![api_clue(api)]),
            Dependency::Label(_) => None,
            Dependency::Constraint { constraint, .. } => clues(constraint),
        }
    }
}

fn is_release(bundle: &Bundle, package: &str, range: &Range) -> bool {
    bundle.package.as_deref() == Some(package) && bundle.version.as_ref().is_some_and(|it| range.contains(it))
}

fn provides(bundle: &Bundle, api: &GroupVersionKind) -> bool {
    bundle.provides.iter().any(|it| *it.kind == api.kind && *it.group == api.group && *it.version == api.version)
}

/// Evaluates a constraint against a bundle. Returns `None` if a CEL rule exceeded its cost limit.
fn passes(constraint: &Constraint, bundle: &Bundle, rules: &Rules, work: &Work) -> Option<bool> {
    work.note(1);
    let some_member = |members: &[Constraint], wanted: bool| {
        let mut results = members.iter().map(|member| passes(member, bundle, rules, work));
        results.find(|result| *result != Some(!wanted)).map_or(Some(false), |result| result.map(|_| true))
    };
    match constraint {
        Constraint::Package { name, range } => Some(is_release(bundle, name, range)),
        Constraint::Gvk(api) => Some(provides(bundle, api)),
        Constraint::Cel(rule) => {
            work.note(rule.len() / 64);
            rules.evaluate(rule, bundle)
        }
        Constraint::All(members) => some_member(members, false).map(|found| !found),
        Constraint::Any(members) => some_member(members, true),
        Constraint::Not(members) => some_member(members, true).map(|found| !found),
    }
}

fn blank_passes(constraint: &Constraint) -> bool {
    match constraint {
        Constraint::Package { .. } | Constraint::Gvk(_) | Constraint::Cel(_) => false,
        Constraint::All(members) => members.iter().all(blank_passes),
        Constraint::Any(members) => members.iter().any(blank_passes),
        Constraint::Not(members) => !members.iter().any(blank_passes),
    }
}

fn api_clue(api: &GroupVersionKind) -> Clue<'static> {
    let [group, version, kind] = [&api.group, &api.version, &api.kind].map(|text| text.as_str().into());
    Clue::Api(Api { group, version, kind })
}

/// Lookup keys that find every bundle for which the constraint gives a different result than for a bundle without
/// properties. `None` if a CEL rule makes that impossible to tell.
fn clues(constraint: &Constraint) -> Option<Vec<Clue<'_>>> {
    let members = match constraint {
        Constraint::Package { name, .. } => return Some(vec![Clue::Package(name)]),
        Constraint::Gvk(api) => return Some(vec![api_clue(api)]),
        Constraint::Cel(_) => return None,
        Constraint::All(members) | Constraint::Any(members) | Constraint::Not(members) => members,
    };
    let each: Vec<_> = members.iter().map(clues).collect();
    if matches!(constraint, Constraint::All(_)) && !blank_passes(constraint) {
        return members.iter().zip(each).filter(|(member, _)| !blank_passes(member)).find_map(|(_, clues)| clues);
    }
    Some(each.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

fn inner_messages(constraint: &Value) -> Vec<&str> {
    let members = ["all", "any", "not"].into_iter().filter_map(|word| constraint[word]["constraints"].as_array());
    members.flatten().flat_map(|it| it["failureMessage"].as_str().into_iter().chain(inner_messages(it))).collect()
}

fn describe(constraint: &Constraint) -> String {
    let group = |word: &str, members: &[Constraint]| format!("{word} of ({})", list(members.iter().map(describe)));
    match constraint {
        Constraint::Package { name, range } => format!("package {name} {range}"),
        Constraint::Gvk(api) => format!("API {}.{}/{}", api.kind, api.group, api.version),
        Constraint::Cel(rule) => format!("the rule `{}`", brief(rule)),
        Constraint::All(members) => group("all", members),
        Constraint::Any(members) => group("any", members),
        Constraint::Not(members) => group("none", members),
    }
}

/// Displays as the end of a sentence such as "etcd.v1 needs ...".
impl fmt::Display for Need<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Dependency::Constraint { failure_message, constraint } = &*self.dependency else {
            return out.write_str(&brief(&self.dependency.to_string()));
        };
        let subject = if self.forbids { "every other operator to match" } else { "an operator that matches" };
        write!(out, "{subject} {}", brief(&describe(constraint)))?;
        match self.advice(failure_message) {
            [] => Ok(()),
            advice => write!(out, " ({})", list(advice)),
        }
    }
}

impl fmt::Debug for Need<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl PartialEq for Need<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Need<'_> {}

impl Hash for Need<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}
