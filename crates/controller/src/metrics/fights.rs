//! The objects that another field manager keeps changing back, such as a second OLM or a CA injector.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use marline_client::backoff::Backoff;

use super::page::Page;
use crate::job::Job;

pub fn describe(backoffs: &HashMap<Job, Backoff>, now: Instant, page: &mut Page) {
    let mut family =
        page.gauge("marline_contested", "1 while another field manager keeps undoing repairs for this object.");
    let contested = backoffs.iter().filter(|(_, backoff)| !backoff.fights(now).is_empty());
    for key in contested.map(|(job, _)| job.key()).collect::<BTreeSet<_>>() {
        family.add(&[("kind", key.kind.name), ("name", &key.name), ("namespace", &key.namespace)], 1.0);
    }
}

#[cfg(test)]
mod tests {
    use marline_model::{Kind, Object, Write};
    use marline_plan::Subject;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_repeated_repairs_are_a_fight() {
        let repair = Write::merge(&Object::at(Kind::SERVICE.key("ns", "a"), json!({})), json!({})).about("spec");
        let now = Instant::now();
        let repaired = |name, times| {
            let mut backoff = Backoff::default();
            (0..times).for_each(|_| backoff.succeeded(&repair, false, Some("rival"), now));
            (Job::Subject(Subject::Csv(Kind::CSV.key("ns", name))), backoff)
        };
        let mut page = Page::default();
        describe(&[repaired("once", 1), repaired("often", 6)].into(), now, &mut page);
        let samples: Vec<_> = page.text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(samples, [r#"marline_contested{kind="ClusterServiceVersion",name="often",namespace="ns"} 1"#]);
    }
}
