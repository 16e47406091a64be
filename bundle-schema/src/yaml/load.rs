//! Builds JSON values from the events of serde-saphyr's parser.
//!
//! Its deserializer is not used because it differs from Go: it takes `yEs` for a boolean and the key `on` for text.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, Span, StrInput, Tag};

use super::{Document, Error, MAX_BYTES, MAX_DEPTH, Position, scalar};

/// What a copied node counts for against [`MAX_BYTES`], besides its text.
const NODE_BYTES: usize = 64;

pub(super) fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        emit_comments: false,
    };
    Parser::new_from_str_with_options(text, options)
}

pub(super) fn documents(text: &str) -> Result<Vec<Document>, Error> {
    let mut loader = Loader { events: parser(text), span: Span::default(), anchors: HashMap::new(), copied_bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match loader.next()? {
            Event::DocumentStart { .. } => {
                let marker = loader.span.start;
                let offset = marker.byte_offset().unwrap_or_default().saturating_sub(marker.col());
                let root = loader.next()?;
                let value = loader.node(root, 0)?;
                documents.push(Document { value, start: Position { offset, line: marker.line() } });
            }
            Event::StreamEnd { .. } => return Ok(documents),
            _ => {}
        }
    }
}

struct Loader<'text> {
    events: Parser<'text, StrInput<'text>>,
    /// Where the latest event is.
    span: Span,
    anchors: HashMap<usize, Value>,
    copied_bytes: usize,
}

impl<'text> Loader<'text> {
    fn next(&mut self) -> Result<Event<'text>, Error> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.span = span;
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
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => self.scalar(&value, style, tag.as_deref())?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            _ if depth == MAX_DEPTH => return Err(Error::TooDeep { line: self.line() }),
            Event::SequenceStart { .. } => self.sequence(depth + 1)?,
            Event::MappingStart { .. } => self.mapping(depth + 1)?,
            _ => return Err(self.syntax("a value is missing")),
        };
        if let Some(anchor) = anchor {
            self.count_copy(measure(&value).bytes)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Error> {
        let resolved = || scalar::resolve(text).ok_or_else(|| self.syntax(format!("JSON has no number {text}")));
        match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_ref().map(Option::as_deref) {
            None if matches!(style, ScalarStyle::Plain { .. }) => resolved(),
            Some(Some("bool" | "float" | "int" | "null")) => resolved(),
            Some(Some("binary")) => BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map(|bytes| String::from_utf8_lossy(&bytes).into())
                .map_err(|_| self.syntax("a !!binary value is not base64")),
            _ => Ok(text.into()),
        }
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, Error> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.syntax("an alias lies inside its own anchor"))?;
        let size = measure(value);
        if depth + size.depth > MAX_DEPTH {
            return Err(Error::TooDeep { line: self.line() });
        }
        self.count_copy(size.bytes)?;
        Ok(self.anchors[&anchor].clone())
    }

    fn count_copy(&mut self, bytes: usize) -> Result<(), Error> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_BYTES { Err(Error::AliasBomb { line: self.line() }) } else { Ok(()) }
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
            let key = match self.node(event, depth)? {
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

struct Size {
    bytes: usize,
    depth: usize,
}

fn measure(value: &Value) -> Size {
    let empty = Size { bytes: NODE_BYTES, depth: 1 };
    let add = |total: Size, key: &str, child: &Value| {
        let child = measure(child);
        Size { bytes: total.bytes + key.len() + child.bytes, depth: total.depth.max(child.depth + 1) }
    };
    match value {
        Value::Array(items) => items.iter().fold(empty, |total, item| add(total, "", item)),
        Value::Object(map) => map.iter().fold(empty, |total, (key, child)| add(total, key, child)),
        scalar => Size { bytes: NODE_BYTES + scalar.as_str().map_or(0, str::len), depth: 0 },
    }
}
