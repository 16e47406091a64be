//! Streams of JSON values.

use serde_json::{Deserializer, Value};

use super::limits::{MAP_BYTES, VALUE_BYTES};
use super::{Allowance, Document, Error, MAX_DEPTH, Position, scalar};

pub(super) fn documents(text: &str, allowance: &Allowance) -> Result<Vec<Document>, Error> {
    measure(text.as_bytes(), allowance)?;
    let mut deserializer = Deserializer::from_str(text);
    // serde_json's own limit, 128, is below ours.
    deserializer.disable_recursion_limit();
    let mut stream = deserializer.into_iter::<Value>();
    let mut documents = Vec::new();
    let mut start = Position { offset: 0, line: 1 };
    loop {
        let offset = text.len() - text[stream.byte_offset()..].trim_start().len();
        start = Position { offset, line: start.line + text[start.offset..offset].matches('\n').count() };
        match stream.next() {
            Some(Ok(mut value)) => {
                allowance.take(VALUE_BYTES)?;
                make_whole_numbers_integers(&mut value);
                documents.push(Document { value, start });
            }
            Some(Err(error)) => {
                return Err(Error::Syntax { format: "JSON", line: error.line(), problem: error.to_string() });
            }
            None => return Ok(documents),
        }
    }
}

fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(map) => map.values_mut().for_each(make_whole_numbers_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(scalar::whole) {
                *number = whole.into();
            }
        }
        _ => {}
    }
}

/// Checks the nesting, and takes from `allowance` what the values will need.
pub(super) fn measure(text: &[u8], allowance: &Allowance) -> Result<(), Error> {
    let (mut depth, mut line, mut in_string, mut needed) = (0_usize, 1, false, 0);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => line += 1,
            b'"' => in_string = !in_string,
            b'\\' if in_string => (_, needed) = (bytes.next(), needed + 1),
            _ if in_string => needed += 1,
            b'[' | b'{' if depth == MAX_DEPTH => return Err(Error::TooDeep { line }),
            // Each value inside another comes after a bracket or a comma.
            b'[' => (depth, needed) = (depth + 1, needed + VALUE_BYTES),
            b'{' => (depth, needed) = (depth + 1, needed + VALUE_BYTES + MAP_BYTES),
            b',' => needed += VALUE_BYTES,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    allowance.take(needed)
}
