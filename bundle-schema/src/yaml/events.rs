//! Sets up the YAML parser, so that every pass over a text sees the same events.

use serde_saphyr::granit_parser::input::{SkipTabs, WhitespaceResult};
use serde_saphyr::granit_parser::{self, BorrowedInput, Input, Parser, StrInput};

pub(super) type Events<'text> = Parser<'text, GoInput<'text>>;

pub(super) fn parser(text: &str) -> Events<'_> {
    let options = granit_parser::options! {
        emit_comments: false,
    };
    Parser::with_options(GoInput(StrInput::new(text)), options)
}

/// Text in which, as for go-yaml, a comment needs no space after a closing quote or bracket. The parser has no option
/// for that, but it asks its input whether there was one.
pub(super) struct GoInput<'text>(StrInput<'text>);

macro_rules! delegate {
    (&self: $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(#[inline] fn $name(&self, $($argument: $type),*) -> $result { self.0.$name($($argument),*) })*
    };
    (&mut self: $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(#[inline] fn $name(&mut self, $($argument: $type),*) -> $result { self.0.$name($($argument),*) })*
    };
}

impl Input for GoInput<'_> {
    fn skip_ws_to_eol_blanks(&mut self, skip_tabs: SkipTabs) -> (usize, WhitespaceResult) {
        let (count, found) = self.0.skip_ws_to_eol_blanks(skip_tabs);
        (count, WhitespaceResult::new(found.found_tabs(), found.has_valid_yaml_ws() || self.0.look_ch() == '#'))
    }

    // Many of these have defaults, which are slower than `StrInput`'s own.
    delegate! {
        &self:
        buflen() -> usize;
        bufmaxlen() -> usize;
        peek() -> char;
        peek_nth(n: usize) -> char;
        byte_offset() -> Option<usize>;
        slice_bytes(start: usize, end: usize) -> Option<&str>;
        may_contain_comments() -> bool;
        next_2_are(a: char, b: char) -> bool;
        next_3_are(a: char, b: char, c: char) -> bool;
        next_is_document_indicator() -> bool;
        next_is_document_start() -> bool;
        next_is_document_end() -> bool;
        next_is_blank_or_break() -> bool;
        next_is_blank_or_breakz() -> bool;
        next_is_blank() -> bool;
        next_is_break() -> bool;
        next_is_breakz() -> bool;
        next_is_z() -> bool;
        next_is_flow() -> bool;
        next_is_digit() -> bool;
        next_is_alpha() -> bool;
    }
    delegate! {
        &mut self:
        lookahead(count: usize) -> ();
        raw_read_ch() -> char;
        raw_read_non_breakz_ch() -> Option<char>;
        skip() -> ();
        skip_n(count: usize) -> ();
        skip_while_non_breakz() -> usize;
        skip_while_blank() -> usize;
        fetch_while_is_alpha(out: &mut String) -> usize;
        fetch_while_is_yaml_non_space(out: &mut String) -> usize;
        fetch_block_scalar_line(out: &mut String) -> usize;
        take_quoted_scalar_ascii_chunk(single: bool) -> &str;
        take_quoted_scalar_chunk(single: bool) -> (&str, usize);
        fetch_plain_scalar_chunk(out: &mut String, count: usize, in_flow: bool) -> (bool, usize);
        skip_plain_scalar_chunk(count: usize, in_flow: bool) -> (bool, usize);
    }
}

impl<'text> BorrowedInput<'text> for GoInput<'text> {
    fn slice_borrowed(&self, start: usize, end: usize) -> Option<&'text str> {
        self.0.slice_borrowed(start, end)
    }
}
