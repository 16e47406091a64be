//! Catalog entries that are small as text and large in an index.

/// A bundle of the package `a` with a thousand copies of a text, so that 8 KB of YAML take 4 MB of the index.
pub fn bundle(index: usize) -> String {
    format!(
        "---\nschema: olm.bundle\npackage: a\nname: a.v{index}\nimage: example.com/a\nproperties:\n\
         - {{type: olm.package, value: {{packageName: a, version: {index}.0.0}}}}\n\
         - {{type: note, value: [&a {index}{}, {}]}}\n",
        "x".repeat(4000),
        "*a, ".repeat(1000),
    )
}
