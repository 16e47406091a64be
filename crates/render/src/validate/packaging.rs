//! What catalogs and OLM's unpacking ask of a bundle. marline installs without it, so these are all warnings.

use std::io::Write;

use bundle_schema::{Annotations, Bundle, Finding, Layout};
use flate2::Compression;
use flate2::write::GzEncoder;

/// OLM unpacks a bundle into one ConfigMap.
const MAX_PACKED_BYTES: usize = 1 << 20;
const NEARLY_FULL_BYTES: usize = MAX_PACKED_BYTES * 85 / 100;

/// The required annotations, and the value of those that have only one.
const REQUIRED: [(&str, Option<&str>); 5] = [
    (Annotations::MEDIA_TYPE, Some("registry+v1")),
    (Annotations::MANIFESTS, Some("manifests/")),
    (Annotations::METADATA, Some("metadata/")),
    (Annotations::PACKAGE, None),
    (Annotations::CHANNELS, None),
];

pub fn annotations(bundle: &Bundle) -> Vec<Finding> {
    let code = "bundle-annotation";
    let Some(annotations) = &bundle.annotations else {
        let finding =
            Finding::warning("missing-annotations", "", "no file in metadata/ holds the bundle's annotations")
                .fix("add metadata/annotations.yaml with the media type, package and channels")
                .in_file(bundle.path.join("metadata").join("annotations.yaml"));
        return if bundle.layout == Layout::RegistryV1 { vec![finding] } else { Vec::new() };
    };
    let warning = |key: &str, message: String| Finding::warning(code, format!("annotations.{key}"), message);
    let mut findings = Vec::new();
    for (key, expected) in REQUIRED {
        let fix = format!("set it to {}", expected.unwrap_or("a name"));
        match (annotations.get(key).unwrap_or_default(), expected) {
            ("", _) => findings.push(warning(key, format!("{key} is missing or empty")).fix(fix)),
            (found, Some(expected)) if found.trim_end_matches('/') != expected.trim_end_matches('/') => {
                findings.push(warning(key, format!("{found:?} does not describe this bundle")).fix(fix));
            }
            _ => {}
        }
    }
    let channels = annotations.get(Annotations::CHANNELS).unwrap_or_default();
    if !channels.is_empty() && channels.split(',').any(|channel| channel.is_empty() || channel.trim() != channel) {
        let message = format!("{channels:?} has an empty name, or one with spaces around it");
        findings.push(warning(Annotations::CHANNELS, message).fix("separate the names by commas alone"));
    }
    if annotations.get(Annotations::DEFAULT_CHANNEL) == Some("") {
        let finding = warning(Annotations::DEFAULT_CHANNEL, "the default channel is empty".to_owned());
        findings.push(finding.fix("name a channel, or remove the annotation"));
    }
    annotations.origin.place(findings)
}

pub fn release_name(bundle: &Bundle) -> Vec<Finding> {
    let spec = &bundle.csv.spec;
    bundle
        .package()
        .filter(|_| !spec.release.is_empty())
        .map(|package| format!("{package}-v{}-{}", spec.version, spec.release))
        .filter(|expected| bundle.csv.metadata.name.as_ref() != Some(expected))
        .map(|expected| {
            Finding::warning(
                "release-name",
                "metadata.name",
                "with spec.release, catalogs require a name that holds it",
            )
            .fix(format!("write {expected}"))
        })
        .into_iter()
        .collect()
}

pub fn size(bundle: &Bundle) -> Option<Finding> {
    let texts = || bundle.sources.iter().map(|source| source.text.as_str());
    let packed = |level| texts().map(|text| base64_size(gzip_size(text, level))).sum::<usize>();
    // Each estimate of the size is slower and tighter than the one before, and few bundles need the last.
    let may_be_large = texts().map(|text| base64_size(text.len())).sum::<usize>() > NEARLY_FULL_BYTES
        && packed(Compression::fast()) > NEARLY_FULL_BYTES;
    let bytes = may_be_large.then(|| packed(Compression::default())).filter(|bytes| *bytes > NEARLY_FULL_BYTES)?;
    let message =
        format!("compressed, the manifests take {}% of the 1 MiB that OLM can unpack", bytes * 100 / MAX_PACKED_BYTES);
    Some(Finding::warning("bundle-size", "", message).fix("shorten descriptions and icons").in_file(&bundle.path))
}

fn gzip_size(text: &str, level: Compression) -> usize {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).map_or(text.len(), |packed| packed.len())
}

fn base64_size(bytes: usize) -> usize {
    bytes.div_ceil(3) * 4
}
