//! marline's annotations on a Subscription.

use bundle_schema::Range;
use marline_model::json::Json;
use marline_model::typed::Subscription;
use marline_model::{Problem, Reason, names, text};

const KNOWN: [&str; 4] = [names::VERSION_RANGE, names::APPROVAL_SCOPE, names::PULL_SECRETS, names::FORCE];

/// The pin. An error may be about the approval scope too.
pub fn range(subscription: &Subscription) -> Result<Option<Range>, Problem> {
    let problem =
        |key, cause, fix| Problem::new(Reason::ErrorPreventedResolution, format!("the annotation {key}"), cause, fix);
    if let Some(scope) =
        subscription.annotation(names::APPROVAL_SCOPE).filter(|scope| !["subscription", "namespace"].contains(scope))
    {
        return Err(problem(names::APPROVAL_SCOPE, format!("is {scope:?}"), "set it to subscription or namespace"));
    }
    let read = |text: &str| {
        Range::pin(text).map_err(|error| {
            problem(names::VERSION_RANGE, format!("is {text:?}: {error}"), "write a range such as \">=1.2.0 <2.0.0\"")
        })
    };
    subscription.annotation(names::VERSION_RANGE).map(read).transpose()
}

/// The first key that is meant for marline and has no effect, since it is misspelt or in the wrong place.
pub fn unknown_key(subscription: &Subscription) -> Option<Problem> {
    let places = [
        ("metadata.annotations", subscription.annotations(), &KNOWN[..]),
        ("metadata.labels", subscription.labels(), &[]),
        ("spec.config.annotations", &subscription.config()["annotations"], &[]),
    ];
    places.into_iter().find_map(|(place, map, known)| {
        let is_marlines = |key: &str| key.split_once('/').is_some_and(|(to, _)| to.eq_ignore_ascii_case("marline"));
        let (key, _) = map.entries().find(|(key, _)| is_marlines(key) && !known.contains(key))?;
        let cause = "means nothing to marline, so it chooses no new version";
        let fix = format!("correct or remove it; marline reads {} in metadata.annotations", text::listing(KNOWN));
        Some(Problem::new(Reason::UnknownAnnotation, format!("{key} in {place}"), cause, fix))
    })
}
