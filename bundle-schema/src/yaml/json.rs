//! Streams of JSON values.

use serde_json::{Deserializer, Value};

use super::{Document, Error, MAX_DEPTH, Position, scalar};

pub(super) fn documents(text: &str) -> Result<Vec<Document>, Error> {
    check_depth(text)?;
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

fn check_depth(text: &str) -> Result<(), Error> {
    let (mut depth, mut line, mut in_string) = (0_usize, 1, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\n' => line += 1,
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            b'[' | b'{' if !in_string && depth == MAX_DEPTH => return Err(Error::TooDeep { line }),
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
