//! Versions and version ranges in the syntax of Go's blang/semver, which OLM uses and which differs from Cargo's.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::str::FromStr;

use semver::{Prerelease, Version};

/// Parses a version that may have a leading `v`, leading zeros, or no minor or patch number.
pub fn parse_version(text: &str) -> Result<Version, semver::Error> {
    let text = text.trim();
    let text = text.strip_prefix('v').unwrap_or(text);
    let (core, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let without_zeros = |part: &str| part.parse::<u64>().map_or_else(|_| part.to_owned(), |number| number.to_string());
    let mut parts: Vec<_> = core.split('.').map(without_zeros).collect();
    if suffix.is_empty() && parts.len() < 3 {
        parts.resize(3, "0".to_owned());
    }
    Version::parse(&(parts.join(".") + suffix))
}

/// A set of versions, such as `>=1.2.0 <2.0.0 || 3.1.x`. It displays as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    text: String,
    alternatives: Vec<Vec<Comparison>>,
}

/// Why a text is not a range.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RangeError {
    #[error("a version is missing")]
    MissingVersion,
    #[error("{0:?} is not one of <, <=, >, >=, =, ==, ! and !=")]
    Operator(String),
    #[error("{0:?} is not a version such as 1.2.3 or 1.2.x")]
    Version(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Comparison {
    /// Holds for versions whose order against `version` is one of `accepted`.
    Order { accepted: &'static [Ordering], version: Version },
    /// Holds for versions before `first`, and from `next` on.
    Outside { first: Version, next: Version },
}

/// Which rules a range is parsed by. They depend on where it comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// A range in a catalog or bundle. It is read as OLM reads it, with all the quirks of blang/semver.
    Catalog,
    /// A range with which an admin limits the versions that a Subscription installs.
    Pin,
}

impl Range {
    /// The most memory that a range takes for each byte of its text, as with `1.x||2.x`.
    pub(crate) const BYTES_PER_BYTE: usize = 40;

    /// Parses a range with which an admin limits a Subscription's versions. Unlike in a catalog, `<2.0.0` and `1.x`
    /// match no pre-release of 2.0.0, `1.x.x` matches every 1.y.z, and `!=1.2.x` matches everything outside 1.2.
    pub fn pin(text: &str) -> Result<Self, RangeError> {
        Self::parse(text, Dialect::Pin)
    }

    /// Pre-releases match by plain precedence, and build metadata is ignored.
    pub fn contains(&self, version: &Version) -> bool {
        let holds = |comparison: &Comparison| match comparison {
            Comparison::Order { accepted, version: bound } => accepted.contains(&version.cmp_precedence(bound)),
            Comparison::Outside { first, next } => {
                version.cmp_precedence(first).is_lt() || version.cmp_precedence(next).is_ge()
            }
        };
        self.alternatives.iter().any(|comparisons| comparisons.iter().all(holds))
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self, RangeError> {
        let alternatives = text.split("||").map(|text| parse_alternative(text, dialect)).collect::<Result<_, _>>()?;
        Ok(Self { text: text.to_owned(), alternatives })
    }
}

impl FromStr for Range {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        Self::parse(text, Dialect::Catalog)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

fn parse_alternative(text: &str, dialect: Dialect) -> Result<Vec<Comparison>, RangeError> {
    let mut comparisons = Vec::new();
    let mut words = text.split_whitespace();
    while let Some(word) = words.next() {
        let (operator, version) = match word.find(char::is_alphanumeric) {
            Some(start) => word.split_at(start),
            None => (word, words.next().ok_or(RangeError::MissingVersion)?),
        };
        comparisons.extend(parse_term(operator, version, dialect)?);
    }
    if dialect == Dialect::Pin {
        exclude_pre_releases_of_upper_bounds(&mut comparisons);
    }
    comparisons.shrink_to_fit();
    if comparisons.is_empty() { Err(RangeError::MissingVersion) } else { Ok(comparisons) }
}

/// Makes an upper bound such as `<2.0.0` exclude the pre-releases of 2.0.0 too. They stay included if the lower bound
/// is itself one of them, as in `>=2.0.0-rc.1 <2.0.0`.
fn exclude_pre_releases_of_upper_bounds(comparisons: &mut [Comparison]) {
    let release = |version: &Version| (version.major, version.minor, version.patch);
    let asked_for = comparisons.iter().filter_map(|comparison| match comparison {
        Comparison::Order { accepted, version } if !version.pre.is_empty() && !accepted.contains(&Less) => {
            Some(release(version))
        }
        _ => None,
    });
    let asked_for: Vec<_> = asked_for.collect();
    for comparison in comparisons {
        if let Comparison::Order { accepted: [Less], version } | Comparison::Outside { first: version, .. } = comparison
            && version.pre.is_empty()
            && !asked_for.contains(&release(version))
        {
            version.pre = Prerelease::new("0").expect("0 is the lowest pre-release");
        }
    }
}

fn parse_term(operator: &str, version: &str, dialect: Dialect) -> Result<Vec<Comparison>, RangeError> {
    let accepted: &[Ordering] = match operator {
        "" | "=" | "==" => &[Equal],
        "!" | "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => return Err(RangeError::Operator(operator.to_owned())),
    };
    if let Ok(version) = Version::parse(version) {
        return Ok(vec![Comparison::Order { accepted, version }]);
    }
    let (first, next) = wildcard_bounds(version, dialect).ok_or_else(|| RangeError::Version(version.to_owned()))?;
    let below = |version| Comparison::Order { accepted: &[Less], version };
    let from = |version| Comparison::Order { accepted: &[Greater, Equal], version };
    Ok(match accepted {
        [Less] => vec![below(first)],
        [Less, Equal] => vec![below(next)],
        [Greater] => vec![from(next)],
        [Greater, Equal] => vec![from(first)],
        [Less, Greater] if dialect == Dialect::Pin => vec![Comparison::Outside { first, next }],
        // blang/semver joins the two halves with AND, so that nothing matches.
        [Less, Greater] => vec![below(first), from(next)],
        _ => vec![from(first), below(next)],
    })
}

/// The first version that a wildcard covers, and the first after it.
fn wildcard_bounds(version: &str, dialect: Dialect) -> Option<(Version, Version)> {
    let parts: Vec<_> = version.split('.').collect();
    let major: u64 = parts.first()?.parse().ok()?;
    let minor: u64 = match parts[1..] {
        // blang/semver reads 1.x.x as 1.0.x.
        ["x", "x"] if dialect == Dialect::Catalog => 0,
        ["x"] | ["x", "x"] => return Some((Version::new(major, 0, 0), Version::new(major.checked_add(1)?, 0, 0))),
        [minor, "x"] => minor.parse().ok()?,
        _ => return None,
    };
    Some((Version::new(major, minor, 0), Version::new(major, minor.checked_add(1)?, 0)))
}
