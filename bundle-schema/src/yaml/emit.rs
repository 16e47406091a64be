//! Writes YAML. The choice of quotes follows the reader's rules, so that text comes back as text.

use serde_json::Value;

use super::scalar;

/// A longer key needs YAML's explicit `?` form.
const MAX_SIMPLE_KEY: usize = 1000;

/// One YAML document that Kubernetes' tools read back as `value`.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_node(&mut out, value, "");
    out
}

/// Writes from the current column to the end of a line; further lines start with `indent`.
fn write_node(out: &mut String, value: &Value, indent: &str) {
    let deeper = format!("{indent}  ");
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, child)) in map.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { indent });
                match one_line(key) {
                    key if key.len() > MAX_SIMPLE_KEY => out.extend(["? ", &key, "\n", indent, ":"]),
                    key => out.extend([&key, ":"]),
                }
                let (separator, child_indent) = match child {
                    Value::Object(map) if !map.is_empty() => (["\n", &deeper], deeper.as_str()),
                    Value::Array(items) if !items.is_empty() => (["\n", indent], indent),
                    _ => ([" ", ""], deeper.as_str()),
                };
                out.extend(separator);
                write_node(out, child, child_indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([if index == 0 { "" } else { indent }, "- "]);
                write_node(out, item, &deeper);
            }
        }
        Value::String(text) if !indent.is_empty() && fits_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { indent }, line, "\n"]);
            }
        }
        Value::String(text) => out.extend([&one_line(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.lines().all(|line| !line.ends_with(' '))
        && text.chars().all(|character| character == '\n' || !needs_escape(character))
}

fn one_line(text: &str) -> String {
    // Whatever starts with a digit is quoted: other YAML 1.1 readers see dates and base-60 numbers there.
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape)
        && scalar::resolve(text).is_some_and(|value| value.is_string());
    if is_plain {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if needs_escape(character) => quoted.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Characters that YAML 1.1 forbids, or takes for line breaks.
fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
