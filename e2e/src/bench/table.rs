//! The results in Markdown, each figure beside its target. A target holds only at the size that it was set for.

use std::collections::BTreeMap;

use super::results::{Breakdown, Cost, Global, Installs, Results, Spread};

pub const OPERATORS: usize = 100;
pub const IDLE_SECONDS: u64 = 360;
pub const GLOBAL_OPERATORS: usize = 5;
pub const NAMESPACES: usize = 500;
pub const MOST_NAMESPACES: usize = 10_000;
pub const GROWTH: usize = 10;

#[derive(Default)]
struct Table {
    lines: Vec<String>,
    details: Vec<String>,
    /// The title that the next line starts with.
    work: String,
    has_targets: bool,
}

/// Renders the table. With `verbose`, it is followed by each program's CPU time and a breakdown of the requests.
pub fn render(results: &Results, verbose: bool) -> String {
    let mut table = Table::default();
    table.lines.extend(["| Work | Figure | Measured | Target | Met |", "|---|---|---|---|---|"].map(String::from));
    for (operators, installs) in &results.csvs {
        table.begin(format!("{operators} CSVs at once"), *operators == OPERATORS);
        table.installs(*operators, installs);
    }
    if let Some(idle) = &results.idle {
        let is_full = (idle.operators, idle.seconds) == (OPERATORS, IDLE_SECONDS);
        table.begin(format!("{} operators, idle for {} s", idle.operators, idle.seconds), is_full);
        table.count("requests", idle.requests.values().sum(), Some(0.0));
        table.figure("CPU", idle.cpu, 2, " s", None);
        table.requests(&idle.requests);
    }
    if let Some(runs) = &results.subscription {
        table.begin(format!("Subscription to Succeeded, median of {}", runs.writes.len()), true);
        table.figure("time", Spread::of(&runs.until_succeeded).median, 2, " s", Some(0.5));
        table.figure("writes", Spread::of(&runs.writes).median, 0, "", Some(60.0));
        table.details.push(format!("  seconds {:.2?}, writes {:.0?}", runs.until_succeeded, runs.writes));
        table.requests(&runs.requests);
    }
    for (operators, sizes) in &results.global {
        for (namespaces, global) in sizes {
            let is_full = (*operators, *namespaces) == (GLOBAL_OPERATORS, NAMESPACES);
            table.begin(format!("{operators} global operators, {namespaces} namespaces"), is_full);
            table.global(global);
            if (*operators, *namespaces) == (GLOBAL_OPERATORS, MOST_NAMESPACES) {
                table.has_targets = true;
                table.figure("peak memory at this size", global.marline.peak_memory, 1, " MiB", Some(128.0));
            }
        }
        let full = (*operators == GLOBAL_OPERATORS).then_some(NAMESPACES);
        table.growth("namespaces", sizes.iter().map(|(size, run)| (*size, &run.marline)).collect(), full);
    }
    for (operators, installs) in &results.scale {
        table.begin(format!("{operators} CSVs without CRDs"), false);
        table.installs(*operators, installs);
    }
    table.growth("operators", results.scale.iter().map(|(size, run)| (*size, &run.marline)).collect(), Some(OPERATORS));
    if let Some(corpus) = &results.corpus {
        table.begin(
            format!("{} bundles of the corpus installed, up to 8 at a time", corpus.bundles),
            !corpus.is_partial,
        );
        table.figure("peak memory", corpus.peak_memory.values().copied().fold(0.0, f64::max), 1, " MiB", Some(60.0));
        table.details.extend(corpus.peak_memory.iter().map(|(names, peak)| format!("  {peak:.1} MiB: {names}")));
    }
    if let Some(runs) = &results.validate {
        table.begin(format!("`marline validate` on {} bundles, median of {}", runs.bundles, runs.seconds.len()), true);
        table.figure("time", Spread::of(&runs.seconds).median, 2, " s", Some(2.0));
        table.details.push(format!("  seconds {:.2?}", runs.seconds));
    }
    if verbose {
        table.lines.extend(table.details);
    }
    table.lines.join("\n")
}

impl Table {
    fn begin(&mut self, work: String, has_targets: bool) {
        self.details.push(format!("\n{work}"));
        (self.work, self.has_targets) = (work, has_targets);
    }

    fn line(&mut self, figure: &str, measured: &str, target: &str, verdict: &str) {
        let work = std::mem::take(&mut self.work);
        self.lines.push(format!("| {work} | {figure} | {measured} | {target} | {verdict} |"));
    }

    fn figure(&mut self, name: &str, value: f64, decimals: usize, unit: &str, most: Option<f64>) {
        let most = most.filter(|_| self.has_targets);
        let target = most.map(|most| format!("{most}{unit}")).unwrap_or_default();
        let verdict = most.map_or("", |most| if value <= most { "yes" } else { "**no**" });
        self.line(name, &format!("{value:.decimals$}{unit}"), &target, verdict);
    }

    fn count(&mut self, name: &str, count: usize, most: Option<f64>) {
        self.figure(name, count as f64, 0, "", most);
    }

    fn installs(&mut self, operators: usize, Installs { marline, floor }: &Installs) {
        let time = format!("{:.1} s; {:.1} s until the last request", marline.seconds, marline.seconds_until_quiet);
        self.line("time", &time, "", "");
        if let Some(floor) = floor {
            let (seconds, writes, rolled_out) = (floor.seconds, floor.writes, floor.seconds_until_rolled_out);
            let time = format!("{seconds:.1} s for {writes} writes; {rolled_out:.1} s until rolled out");
            self.line("floor", &time, "", "");
            // Compare the time until marline's last request. The floor includes the ClusterRoles for users of the
            // provided APIs, which marline may create after the last CSV has succeeded.
            self.figure("time over the floor", marline.seconds_until_quiet / seconds, 2, " times", Some(1.2));
            let title = format!("CPU for the floor, {} requests at a time", floor.concurrency);
            self.others(&title, &floor.others_cpu);
        }
        self.usage(marline, 1.2);
        self.figure("writes per operator", marline.writes as f64 / operators as f64, 2, "", Some(30.0));
        self.figure("reads per operator", marline.reads as f64 / operators as f64, 2, "", Some(1.0));
    }

    fn global(&mut self, global: &Global) {
        self.figure("time", global.marline.seconds, 1, " s", None);
        self.usage(&global.marline, 2.5);
        self.count("writes", global.marline.writes, Some(5500.0));
        self.count("reads", global.marline.reads, None);
        let [busy, rest] = [global.bystander_meanwhile, global.bystander_at_rest]
            .map(|Spread { median, worst }| format!("{:.0} ms, {:.0} ms", median * 1e3, worst * 1e3));
        self.line("another client's writes: median, worst", &format!("{busy}; at rest {rest}"), "", "");
        let repair = format!("{:.2} s, ahead of {} copies", global.repair_seconds, global.copies_after_repair);
        self.line("repair of a deleted webhook", &repair, "", "");
    }

    fn usage(&mut self, cost: &Cost, most_cpu: f64) {
        self.figure("CPU", cost.cpu, 2, " s", Some(most_cpu));
        self.figure("peak memory", cost.peak_memory, 1, " MiB", Some(30.0));
        self.others("CPU for marline's run", &cost.others_cpu);
        let (anonymous, file) = (cost.anonymous_memory, cost.file_memory);
        self.details.push(format!("  memory at the end: {anonymous:.1} MiB anonymous, {file:.1} MiB of files"));
        self.requests(&cost.requests);
    }

    /// Compares each run with the one of ten times its size.
    fn growth(&mut self, what: &str, runs: BTreeMap<usize, &Cost>, full_size: Option<usize>) {
        for (size, small) in &runs {
            let Some(large) = runs.get(&(size * GROWTH)) else { continue };
            self.work = format!("{} {what} against {size}", size * GROWTH);
            self.has_targets = full_size == Some(*size);
            self.figure("CPU", large.cpu / small.cpu, 1, " times", Some(11.0));
            self.figure("writes", large.writes as f64 / small.writes as f64, 1, " times", Some(11.0));
            self.figure("peak memory", large.peak_memory, 1, " MiB", Some(100.0));
        }
    }

    fn others(&mut self, title: &str, cpu: &BTreeMap<String, f64>) {
        let each: Vec<_> = cpu.iter().map(|(program, seconds)| format!("{program} {seconds:.2} s")).collect();
        self.details.push(format!("  {title}: {}", each.join(", ")));
    }

    fn requests(&mut self, requests: &Breakdown) {
        self.details.extend(requests.iter().map(|(request, count)| format!("  {count:>6} {request}")));
    }
}

#[cfg(test)]
mod tests {
    use super::super::results::Idle;
    use super::*;

    #[test]
    fn a_figure_is_judged_only_at_the_size_of_its_target() {
        let cases = [(360, 0, "| 0 | 0 | yes |"), (360, 1, "| 1 | 0 | **no** |"), (359, 0, "| 0 |  |  |")];
        for (seconds, count, cells) in cases {
            let idle = Idle { operators: 100, seconds, cpu: 0.0, requests: [("get pods 200".into(), count)].into() };

            let table = render(&Results { idle: Some(idle), ..Results::default() }, false);

            assert!(table.contains(&format!("| requests {cells}")), "{table}");
        }
    }
}
