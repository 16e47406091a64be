//! Each reader takes a scalar whose further lines are indented more than `parent`, and goes on to the next token.

use std::borrow::Cow;
use std::iter;

use memchr::{memchr_iter, memchr2_iter, memchr3};
use serde_json::{Map, Value};

use super::{Reader, scalar, spaces};

pub(super) fn starts_plain(text: &str) -> bool {
    match text.as_bytes() {
        [b'-', next, ..] => !next.is_ascii_whitespace(),
        [first, ..] => first.is_ascii_alphanumeric() || !b"-?:,[]{}#&*!|>'\"%@`< \n".contains(first),
        [] => false,
    }
}

impl<'text> Reader<'text> {
    pub(super) fn scalar(&mut self, parent: usize) -> Option<Value> {
        let value = match self.rest.as_bytes() {
            [style @ (b'|' | b'>'), ..] => return self.block(*style == b'>', parent).map(Value::String),
            [quote @ (b'"' | b'\''), ..] => Value::String(self.quoted(*quote, parent)?),
            [b'{', b'}', ..] | [b'[', b']', ..] => {
                let is_map = self.rest.starts_with('{');
                self.skip(2);
                if is_map { Value::Object(Map::new()) } else { Value::Array(Vec::new()) }
            }
            _ if starts_plain(self.rest) => scalar::resolve(&self.plain(parent)?)?,
            _ => return None,
        };
        self.end_line().map(|()| value)
    }

    fn plain(&mut self, parent: usize) -> Option<Cow<'text, str>> {
        let mut text = Cow::Borrowed(self.plain_line()?);
        while let Some((breaks, next)) = self.continuation(parent).filter(|(_, next)| !next.starts_with('#')) {
            self.fold(breaks, next, text.to_mut());
            text.to_mut().push_str(self.plain_line()?);
        }
        Some(text)
    }

    /// Stops at a comment or at the line break.
    fn plain_line(&mut self) -> Option<&'text str> {
        let mut line = self.rest_of_line();
        for at in memchr2_iter(b':', b'#', line.as_bytes()) {
            match line.as_bytes()[at..] {
                [b':'] | [b':', b' ', ..] => return None,
                [b'#', ..] if line[..at].ends_with(' ') => {
                    line = &line[..at - 1];
                    break;
                }
                _ => {}
            }
        }
        self.skip(line.len());
        Some(line.trim_end_matches(' '))
    }

    /// At a line break: the number of breaks before the next text and that text, if it is indented enough.
    fn continuation(&self, parent: usize) -> Option<(usize, &'text str)> {
        let (mut next, mut breaks, mut column) = (self.rest, 0, 0);
        while let Some(line) = next.strip_prefix('\n') {
            column = spaces(line);
            (next, breaks) = (&line[column..], breaks + 1);
        }
        (column > parent && !next.is_empty()).then_some((breaks, next))
    }

    fn fold(&mut self, breaks: usize, next: &'text str, text: &mut String) {
        (self.rest, self.line) = (next, self.line + breaks);
        text.extend(if breaks == 1 { iter::repeat_n(' ', 1) } else { iter::repeat_n('\n', breaks - 1) });
    }

    fn quoted(&mut self, quote: u8, parent: usize) -> Option<String> {
        let (mut text, escape) = (String::new(), if quote == b'"' { b'\\' } else { quote });
        self.skip(1);
        loop {
            let (run, rest) = self.rest.split_at(memchr3(quote, escape, b'\n', self.rest.as_bytes())?);
            text.push_str(if rest.starts_with('\n') { run.trim_end_matches(' ') } else { run });
            self.rest = rest;
            let meant = match rest.as_bytes() {
                [b'\n', ..] => {
                    let (breaks, next) = self.continuation(parent)?;
                    self.fold(breaks, next, &mut text);
                    continue;
                }
                [b'\\', b'\n', ..] => {
                    self.skip(1);
                    self.rest = self.continuation(parent).filter(|(breaks, _)| *breaks == 1)?.1;
                    self.line += 1;
                    continue;
                }
                [b'\\', b'n', ..] => '\n',
                [b'\\', b'r', ..] => '\r',
                [b'\\', b't', ..] => '\t',
                [b'\\', same @ (b'"' | b'\\' | b' '), ..] | [b'\'', same @ b'\'', ..] => char::from(*same),
                [b'\\', b'u', ..] => {
                    let digits = rest.get(2..6).filter(|digits| !digits.starts_with('+'))?;
                    self.skip(digits.len());
                    char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
                }
                [b'\\', ..] => return None,
                _ => {
                    self.skip(1);
                    return Some(text);
                }
            };
            text.push(meant);
            self.skip(2);
        }
    }

    fn block(&mut self, is_folded: bool, parent: usize) -> Option<String> {
        let keeps_break = match &self.rest_of_line()[1..] {
            "" => true,
            "-" => false,
            _ => return None,
        };
        self.skip_line();
        let indent = spaces(self.rest);
        if indent <= parent || self.rest[indent..].chars().next()?.is_ascii_whitespace() {
            return None;
        }
        let (mut text, mut breaks, mut was_prose) = (String::new(), 0, false);
        while !self.rest.is_empty() {
            let line = self.rest_of_line();
            let margin = spaces(line);
            if margin < indent && margin < line.len() {
                break;
            }
            if let Some(content) = line.get(indent..).filter(|content| !content.is_empty()) {
                let is_prose = is_folded && !content.starts_with([' ', '\t']);
                match (was_prose && is_prose, breaks) {
                    (true, 1) => text.push(' '),
                    (folds, _) => text.extend(iter::repeat_n('\n', breaks - usize::from(folds))),
                }
                text.push_str(content);
                (breaks, was_prose) = (0, is_prose);
            }
            // Readers differ on a last line without a break.
            self.rest = self.rest.get(line.len() + 1..)?;
            (breaks, self.line) = (breaks + 1, self.line + 1);
        }
        self.tabs += memchr_iter(b'\t', text.as_bytes()).count();
        text.extend(keeps_break.then_some('\n'));
        self.find_token();
        Some(text)
    }
}
