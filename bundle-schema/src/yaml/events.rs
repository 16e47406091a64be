//! Sets up the YAML parser, so that every pass over a text sees the same events.

use serde_saphyr::granit_parser::{self, Parser, StrInput};

pub(super) fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        emit_comments: false,
    };
    Parser::new_from_str_with_options(text, options)
}
