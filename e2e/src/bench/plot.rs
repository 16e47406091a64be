//! Time and peak memory against the number of operators, as SVG.

use std::collections::BTreeMap;

use super::results::Installs;

// These have a contrast of 3 to 1 or more on a white page and on a black one.
const INK: &str = "#767d86";
const MARLINE: &str = "#2f81f7";
const FLOOR: &str = "#c9700a";

const PANEL_WIDTH: f64 = 400.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 62.0;
const RIGHT: f64 = 375.0;
const TOP: f64 = 42.0;
const BOTTOM: f64 = 240.0;

struct Series {
    name: &'static str,
    colour: &'static str,
    dashes: &'static str,
    points: Vec<(f64, f64)>,
}

pub fn render(runs: &BTreeMap<usize, Installs>) -> String {
    let points = |value: fn(&Installs) -> Option<f64>| {
        runs.iter().filter_map(|(operators, run)| Some((*operators as f64, value(run)?))).collect()
    };
    let marline = |points| Series { name: "marline", colour: MARLINE, dashes: "none", points };
    let floor = points(|run| run.floor.as_ref().map(|floor| floor.seconds));
    let time = [
        marline(points(|run| Some(run.marline.seconds))),
        Series { name: "floor", colour: FLOOR, dashes: "6 4", points: floor },
    ];
    let memory = [marline(points(|run| Some(run.marline.peak_memory)))];
    let width = 2.0 * PANEL_WIDTH;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{HEIGHT}' viewBox='0 0 {width} {HEIGHT}' \
         font-family='sans-serif' font-size='13' fill='{INK}'>\n\
         <title>Time and peak memory against the number of operators</title>\n\
         {}\n<g transform='translate({PANEL_WIDTH})'>\n{}\n</g>\n</svg>\n",
        panel("Time until all have succeeded (s)", &time),
        panel("Peak memory (MiB)", &memory),
    )
}

fn panel(title: &str, series: &[Series]) -> String {
    let points = || series.iter().flat_map(|series| &series.points);
    let (across, up) = (Axis::over(points().map(|point| point.0)), Axis::over(points().map(|point| point.1)));
    let x = |value: f64| LEFT + (RIGHT - LEFT) * value / across.end();
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / up.end();
    let text = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{colour}'>{text}</text>")
    };

    let middle = (LEFT + RIGHT) / 2.0;
    let mut parts = vec![
        text(middle, 20.0, "middle", INK, title),
        text(middle, BOTTOM + 40.0, "middle", INK, "Operators installed at once, without CRDs"),
    ];
    for (value, label) in up.ticks() {
        parts.push(format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='{INK}' stroke-opacity='0.35'/>", y(value)));
        parts.push(text(LEFT - 8.0, y(value) + 4.0, "end", INK, &label));
    }
    parts.extend(across.ticks().map(|(value, label)| text(x(value), BOTTOM + 19.0, "middle", INK, &label)));
    for (index, Series { name, colour, dashes, points }) in series.iter().filter(|s| !s.points.is_empty()).enumerate() {
        let stroke = format!("fill='none' stroke='{colour}' stroke-width='2' stroke-dasharray='{dashes}'");
        let line: Vec<_> = points.iter().map(|point| format!("{:.1},{:.1}", x(point.0), y(point.1))).collect();
        parts.push(format!("<polyline points='{}' {stroke}/>", line.join(" ")));
        let dot = |(a, b): &(f64, f64)| format!("<circle cx='{:.1}' cy='{:.1}' r='4' fill='{colour}'/>", x(*a), y(*b));
        parts.extend(points.iter().map(dot));
        let (left, height) = (LEFT + 100.0 * index as f64, TOP - 9.0);
        parts.push(format!("<path d='M{left} {height}h22' {stroke}/>"));
        parts.push(text(left + 28.0, height + 4.0, "start", colour, name));
    }
    parts.join("\n")
}

/// From zero, in at most five round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(1.0, f64::max);
        let power = 10_f64.powf((most / 5.0).log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power * 5.0 >= most).unwrap_or(10.0);
        Self { step, steps: (most / step).ceil() as u32 }
    }

    fn end(&self) -> f64 {
        self.step * f64::from(self.steps)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = usize::from(self.step < 1.0);
        (0..=self.steps).map(|tick| self.step * f64::from(tick)).map(move |at| (at, format!("{at:.decimals$}")))
    }
}
