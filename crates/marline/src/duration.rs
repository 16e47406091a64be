//! Durations as flags take them: Go's, and days.

use k8s_openapi::jiff::{SignedDuration, Span, SpanRelativeTo};

pub fn parse(text: &str) -> Result<SignedDuration, String> {
    let span = if text == "0" { Ok(Span::new()) } else { text.parse::<Span>() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .ok()
        .filter(|duration| !duration.is_negative())
        .ok_or_else(|| "expected a duration such as 60s, 1h30m or 365d".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_run_from_milliseconds_to_days() {
        let cases = [
            ("60s", 60_000),
            ("500ms", 500),
            ("1.5h", 5_400_000),
            ("1h30m", 5_400_000),
            ("365d", 31_536_000_000),
            ("0", 0),
            ("0s", 0),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text), Ok(SignedDuration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "-1s", "1y", "soon", "99999999999999999999d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
