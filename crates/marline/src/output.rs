//! Printing. Much of what is printed comes from bundles and clusters, so it is never left to drive the terminal.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::path::Path;

use marline_model::text::printable;
use serde_json::Value;

/// For `-o`, where a command has nothing else beside what it shows to people.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
}

/// An error of several lines. Any other is printed as one.
#[derive(Debug)]
pub struct Failures {
    pub heading: &'static str,
    pub lines: Vec<String>,
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.heading)
    }
}

impl std::error::Error for Failures {}

pub fn error(error: &anyhow::Error) {
    tell(&format!("error: {error:#}"));
    let lines = error.downcast_ref::<Failures>().into_iter().flat_map(|failures| &failures.lines);
    lines.for_each(|line| tell(&format!("  {line}")));
}

/// A result, for standard output. A reader that has gone is no error.
pub fn data(text: &str) {
    if let Err(error) = std::io::stdout().write_all(text.as_bytes())
        && error.kind() != ErrorKind::BrokenPipe
    {
        tell(&format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

pub fn json(value: &Value) {
    data(&json_text(value));
}

/// JSON lets DEL and the C1 controls through, and terminals obey some of those.
pub fn json_text(value: &Value) -> String {
    let mut text = format!("{value:#}\n");
    for control in '\u{7f}'..='\u{9f}' {
        if text.contains(control) {
            text = text.replace(control, &format!("\\u{:04x}", u32::from(control)));
        }
    }
    text
}

/// One line for a person, on standard output.
pub fn say(text: &str) {
    data(&(printable(text) + "\n"));
}

/// One line of a warning or a question, on standard error.
pub fn tell(text: &str) {
    let _ = std::io::stderr().write_all((printable(text) + "\n").as_bytes());
}

/// A heading and its lines, unless there are none.
pub fn section(heading: &str, lines: &[String]) {
    if !lines.is_empty() {
        say(&format!("{heading}:"));
        lines.iter().for_each(|line| say(&format!("  {line}")));
        say("");
    }
}

pub fn table(rows: &[Vec<String>]) -> anyhow::Result<()> {
    table_text(rows).map(|text| data(&text))
}

pub fn table_text(rows: &[Vec<String>]) -> anyhow::Result<String> {
    let mut table = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        writeln!(table, "{}", row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t"))?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}

pub fn confirm(question: &str) -> anyhow::Result<bool> {
    tell(question);
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A path that is safe to print.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_no_control_character_and_reads_back_the_same() {
        let value = Value::from("a\u{1b}[2J \u{9b}2J \u{7f} é");
        let text = json_text(&value);
        assert!(!text.trim_end().contains(char::is_control), "{text:?}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
