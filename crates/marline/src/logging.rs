//! The controller's log, on standard error.

use marline_model::text::printable;
use tracing::field::Field;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    /// One object a line, with timestamp, level and message
    Json,
}

pub fn start(format: Format) {
    // The client's own log would quote an answer that it cannot parse, and that may be a Secret.
    let only_ours = Targets::new().with_target("marline_", LevelFilter::INFO);
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        Format::Text => lines.fmt_fields(debug_fn(on_one_line).delimited(" ")).boxed(),
        Format::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(only_ours).init();
}

/// Messages quote bundles and the API server, whose line breaks would forge entries.
fn on_one_line(writer: &mut Writer, field: &Field, value: &dyn std::fmt::Debug) -> std::fmt::Result {
    let value = printable(&format!("{value:?}"));
    match field.name() {
        "message" => writer.write_str(&value),
        name => write!(writer, "{name}={value}"),
    }
}
