//! Builds JSON values from the events of serde-saphyr's parser.
//!
//! Its deserializer is not used because it differs from Go: it takes `yEs` for a boolean and the key `on` for text.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, ScalarStyle, Span, Tag};

use super::events::{Events, parser};
use super::limits::{MAP_BYTES, VALUE_BYTES};
use super::lines::{Lines, Recorder};
use super::{Allowance, Document, Error, MAX_DEPTH, Position, aliases, scalar};

pub(super) fn documents(
    text: &str,
    allowance: &Allowance,
    recorder: Option<Recorder>,
) -> Result<Vec<(Document, Lines)>, Error> {
    let uncharged = Some(text);
    let mut loader =
        Loader { events: parser(text), span: Span::default(), anchors: HashMap::new(), uncharged, allowance, recorder };
    let mut documents = Vec::new();
    loop {
        match loader.next()? {
            Event::DocumentStart { .. } => {
                let marker = loader.span.start;
                let offset = marker.byte_offset().unwrap_or_default().saturating_sub(marker.col());
                let root = loader.next()?;
                let value = loader.node(root, 0)?;
                let lines = loader.recorder.as_mut().map(Recorder::take).unwrap_or_default();
                documents.push((Document { value, start: Position { offset, line: marker.line() } }, lines));
            }
            Event::StreamEnd { .. } => return Ok(documents),
            _ => {}
        }
    }
}

struct Loader<'text> {
    events: Events<'text>,
    /// Where the latest event is.
    span: Span,
    anchors: HashMap<usize, Value>,
    /// The text, until the first anchor has its aliases added up. Most texts have none.
    uncharged: Option<&'text str>,
    allowance: &'text Allowance,
    recorder: Option<Recorder>,
}

impl<'text> Loader<'text> {
    fn next(&mut self) -> Result<Event<'text>, Error> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.span = span;
                if let Some(recorder) = &mut self.recorder {
                    recorder.see(&event, span.start.line());
                }
                Ok(event)
            }
            Some(Err(error)) => {
                let line = error.marker().line();
                Err(match error.kind() {
                    granit_parser::ErrorKind::RecursionLimitExceeded => Error::TooDeep { line },
                    _ => Error::Syntax { format: "YAML", problem: error.info(), line },
                })
            }
            None => Err(self.syntax("the text ends too early")),
        }
    }

    fn line(&self) -> usize {
        self.span.start.line()
    }

    fn syntax(&self, problem: impl Into<String>) -> Error {
        Error::Syntax { format: "YAML", problem: problem.into(), line: self.line() }
    }

    /// The node that starts with `event`, inside `depth` lists and maps.
    fn node(&mut self, event: Event<'text>, depth: usize) -> Result<Value, Error> {
        self.key_or_value(event, depth, false)
    }

    fn key_or_value(&mut self, event: Event<'text>, depth: usize, is_key: bool) -> Result<Value, Error> {
        let anchor = event.anchor_id();
        self.allowance.take(match &event {
            Event::Scalar { value, .. } => VALUE_BYTES * usize::from(!is_key) + value.len(),
            Event::MappingStart { .. } => VALUE_BYTES + MAP_BYTES,
            _ => VALUE_BYTES,
        })?;
        let value = match event {
            Event::Scalar { value, style, tag, .. } => self.scalar(value, style, tag.as_deref())?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            _ if depth == MAX_DEPTH => return Err(Error::TooDeep { line: self.line() }),
            Event::SequenceStart { .. } => self.sequence(depth + 1)?,
            Event::MappingStart { .. } => self.mapping(depth + 1)?,
            _ => return Err(self.syntax("a value is missing")),
        };
        if let Some(anchor) = anchor {
            if let Some(text) = self.uncharged.take() {
                aliases::charge(text, self.allowance)?;
            }
            self.allowance.take_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn scalar(&self, text: Cow<str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Error> {
        let resolved = || scalar::resolve(&text).ok_or_else(|| self.syntax(format!("JSON has no number {text}")));
        match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
            None if matches!(style, ScalarStyle::Plain { .. }) => resolved(),
            Some(Some("bool" | "float" | "int" | "null")) => resolved(),
            Some(Some("binary")) => BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map(|bytes| String::from_utf8_lossy(&bytes).into())
                .map_err(|_| self.syntax("a !!binary value is not base64")),
            _ => Ok(Value::String(text.into_owned())),
        }
    }

    fn alias(&self, anchor: usize, depth: usize) -> Result<Value, Error> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.syntax("an alias lies inside its own anchor"))?;
        if depth + depth_of(value) > MAX_DEPTH {
            return Err(Error::TooDeep { line: self.line() });
        }
        self.allowance.take_copy(value)?;
        Ok(value.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items.into()),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        let mut map = Map::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(map.into());
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.key_or_value(event, depth, true)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.syntax("a key must be text, not null, a list or a map")),
            };
            let event = self.next()?;
            let value = self.node(event, depth)?;
            if is_merge {
                self.merge(value, &mut map)?;
            } else {
                map.insert(key, value);
            }
        }
    }

    /// As in go-yaml v2, merged keys replace those written above the merge, and the first of several maps wins.
    fn merge(&self, source: Value, target: &mut Map<String, Value>) -> Result<(), Error> {
        let sources = if let Value::Array(sources) = source { sources } else { vec![source] };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else { return Err(self.syntax("<< needs a map or a list of maps")) };
            target.extend(source);
        }
        Ok(())
    }
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}
