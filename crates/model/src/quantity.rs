//! Resource quantities, which the API server respells: `0.5` becomes `500m`.

use serde_json::Value;

pub fn are_equal(a: &Value, b: &Value) -> bool {
    // The server rounds resources up to a thousandth.
    parse(a).zip(parse(b)).is_some_and(|(a, b)| (a - b).abs() < 0.001_f64.max(a.abs() * 1e-12) * 0.999)
}

fn parse(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic)?);
    let (base, power) = match suffix.strip_suffix('i') {
        Some(prefix) => {
            (1024_f64, ["K", "M", "G", "T", "P", "E"].iter().position(|known| *known == prefix)? as i32 + 1)
        }
        None => {
            let prefixes = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
            (1000_f64, prefixes.iter().position(|known| *known == suffix)? as i32 - 3)
        }
    };
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        let cases = [
            (json!(1), json!("1"), true),
            (json!("1000m"), json!("1"), true),
            (json!("0.1Gi"), json!("107374182400m"), true),
            (json!("1e3"), json!("1k"), true),
            (json!("100m"), json!("101m"), false),
            (json!("1G"), json!("1Gi"), false),
            (json!("many"), json!("1"), false),
        ];
        for (a, b, equal) in cases {
            assert_eq!(are_equal(&a, &b), equal, "{a} and {b}");
        }
    }
}
