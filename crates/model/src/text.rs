//! Text for people.

/// `a`, `a and b`, `a, b and c`, or the first few and how many more.
pub fn listing<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    if items.len() > SHOWN + 1 {
        let hidden = items.split_off(SHOWN);
        items.push(format!("{} more", hidden.len()));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// `text` as one line, with control characters escaped. Text from a bundle or a cluster can then neither steer a
/// terminal nor pass for a line of marline's.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        // Unicode's line and paragraph separators end a line in some log viewers.
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listings_read_as_sentences() {
        let cases =
            [("", ""), ("a", "a"), ("ab", "a and b"), ("abc", "a, b and c"), ("abcdefgh", "a, b, c, d, e and 3 more")];
        for (letters, text) in cases {
            assert_eq!(listing(letters.chars().map(String::from)), text);
        }
    }

    #[test]
    fn nothing_that_ends_a_line_is_left() {
        assert_eq!(printable("a\nb\r\u{85}\u{2028}\u{1b}[2J é"), r"a\nb\r\u{85}\u{2028}\u{1b}[2J é");
    }
}
