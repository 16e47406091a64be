//! The formats and encodings in which one catalog file may be written.

use std::sync::Arc;

use bundle_schema::catalog;
use bundle_schema::yaml::MAX_BYTES;
use serde_json::{Value, json};

use crate::fixture::{codes, content, folder, json_lines, objects, read, spilled, usable, yaml};

#[test]
fn the_index_holds_what_the_objects_say() {
    let reading = read(&[("catalog.yaml", yaml(&objects("widgets")))]);
    assert_eq!(reading.findings, []);
    let (catalog, package) = (&reading.catalog, reading.catalog.package("widgets").unwrap());
    assert_eq!(spilled(catalog, package.about), json!({ "description": "Makes things" }));
    let head = package.channel(&package.default_channel).unwrap().head().unwrap();
    assert_eq!(head.skip_range.as_ref().unwrap().to_string(), "<2.0.0");
    let (old, new) = (package.bundle("widgets.v1.0.0").unwrap(), package.bundle(&head.name).unwrap());
    assert_eq!((new.version.to_string(), new.image.as_deref()), ("2.0.0".into(), Some("example.com/widgets:2.0.0")));
    assert_eq!(new.provides.iter().map(ToString::to_string).collect::<Vec<_>>(), ["Widget.example.com/v1"]);
    assert_eq!(new.requires.iter().map(ToString::to_string).collect::<Vec<_>>(), ["package base >=1.0.0"]);
    assert!(Arc::ptr_eq(&old.provides[0], &new.provides[0]) && Arc::ptr_eq(&old.requires[0], &new.requires[0]));
    assert!(catalog.inline_bundle(new).is_none());

    let mut written = objects("widgets").remove(3);
    let mut metadata = written["properties"].as_array_mut().unwrap().remove(2)["value"].take();
    metadata["relatedImages"] = written["relatedImages"].take();
    assert_eq!(spilled(catalog, new.metadata), metadata);
    let annotation: Value = serde_json::from_str(&new.properties_json()).unwrap();
    assert_eq!(annotation, json!({ "properties": written["properties"] }));
}

#[test]
fn every_spelling_reads_alike() {
    let sound = objects("widgets");
    let (lines, documents) = (json_lines(&sound), yaml(&sound));
    let pretty: String = sound.iter().map(|object| format!("{object:#}\n")).collect();
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let reversed: Vec<_> = sound.iter().rev().cloned().collect();
    let texts = [
        pretty.clone(),
        pretty.replace('\n', "\r\n"),
        lines.replace('\n', ""),
        // As if concatenated from files that each began with a byte-order mark.
        lines.replace('\n', "\u{feff}"),
        lines.replace('\n', "\r\n\u{feff}"),
        documents.replace("\n---\n", "\n\u{feff}---\n"),
        documents.replace("\n---\n", "\n---\n\u{feff}"),
        lines.replace('\n', "\n---\n"),
        format!("\u{feff}\n  {lines}"),
        lines.replace("\"schema\"", "\"Schema\"").replace("\"properties\"", "\"PROPERTIES\""),
        format!("{lines}{{\"schema\":\"example.com/notes\",\"name\":7}}"),
        documents.clone(),
        documents.replace('\n', "\r\n"),
        documents.replace('\n', "\r"),
        format!("\u{feff}%YAML 1.1\n{documents}...\n---\n# the end\n---"),
        documents.replace("\n---\n", "\n%YAML 1.1\n---\n"),
        documents.replace("\n---\n", "\n...\n%YAML 1.1\n---\n").replace('\n', "\r\n"),
        documents.replace("\npackage: widgets", "\npackage: 'widgets'# ours"),
        documents.replace("\n---\n", "\n--- # next\n"),
        documents.replace("    displayName:", "# a remark\n    displayName:"),
        documents
            .replace("\npackage: widgets", "\npackage: &p widgets")
            .replace("packageName: widgets", "packageName: *p"),
        yaml(&reversed),
    ];
    let expected = content(&read(&[("catalog.json", &lines)]).catalog);
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16(&pretty), utf16(&documents)]) {
        let reading = read(&[("index", &bytes)]);
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!((content(&reading.catalog), reading.findings), (expected.clone(), Vec::new()), "{text}");
    }
}

#[test]
fn text_that_looks_like_metadata_is_kept() {
    let mut catalog = objects("widgets");
    let note = json!({ "type": "note", "value": "x\n- type: olm.csv.metadata\n  value:\n    a: b\n" });
    catalog[3]["properties"].as_array_mut().unwrap().insert(0, note);
    let [from_yaml, from_json] = [yaml(&catalog), json_lines(&catalog)].map(|text| read(&[("index", text)]).catalog);
    assert!(content(&from_yaml).contains("a: b"));
    assert_eq!(content(&from_yaml), content(&from_json));
}

#[test]
fn only_a_check_parses_the_metadata_of_old_bundles() {
    let broken =
        |version| yaml(&objects("widgets")).replace(&format!("displayName: Widgets {version}"), "displayName: a: b");
    let old = folder(&[("catalog.yaml", broken("1.0.0"))]);
    assert_eq!(catalog::read(old.path()).findings, []);
    assert!(codes(&catalog::check(old.path())).contains(&"syntax"));
    let head = read(&[("catalog.yaml", broken("2.0.0"))]);
    assert_eq!((codes(&head), usable(&head)), (vec!["invalid-property"], vec!["widgets"]));
}

#[test]
fn a_long_stream_keeps_its_objects_and_line_numbers() {
    let mut all: Vec<_> = (0..300).flat_map(|index| objects(&format!("p{index}"))).collect();
    // Vary the lengths, so that the reader's buffer boundaries fall at many different positions within a document.
    for (index, package) in all.iter_mut().step_by(4).enumerate() {
        package["description"] = "\\\"{".repeat(index * 5).into();
    }
    all[1199]["image"] = "no image".into();
    for text in [yaml(&all), all.iter().map(|object| format!("{object:#}\n")).collect()] {
        let reading = read(&[("index", &text)]);
        let line = text.lines().position(|line| line.contains("no image")).unwrap() + 1;
        assert_eq!((codes(&reading), reading.findings[0].line), (vec!["invalid-image"], Some(line)));
        assert_eq!(usable(&reading).len(), 300);
    }
}

#[test]
fn a_broken_document_costs_only_its_package() {
    let all = ["a", "b", "c"].map(objects).concat();
    let texts = [
        (yaml(&all).replace("image: example.com/b:2.0.0", "image: x: y"), "x: y"),
        (json_lines(&all).replace("\"example.com/b:2.0.0\"", "[oops"), "oops"),
        (json_lines(&all).replace("\"example.com/b:2.0.0\"", "\"oops"), "oops"),
    ];
    for (text, mark) in texts {
        let reading = read(&[("index", &text)]);
        let line = text.lines().position(|line| line.contains(mark)).unwrap() + 1;
        assert_eq!(reading.losses().map(|loss| (loss.code, loss.line)).next(), Some(("syntax", Some(line))), "{text}");
        assert_eq!(usable(&reading), ["a", "c"], "{text}");
    }
}

#[test]
fn a_file_that_is_cut_off_never_passes_for_sound() {
    for text in [yaml(&objects("widgets")), json_lines(&objects("widgets"))] {
        // Stop short of the end. The YAML ends with the value of `schema`, and a truncated value is just an unknown
        // schema, which is ignored.
        for end in (10..text.len() - 2).step_by(7) {
            let reading = read(&[("catalog.yaml", &text.as_bytes()[..end])]);
            assert!(usable(&reading).is_empty() && !reading.findings.is_empty(), "cut at {end} of {text}");
        }
    }
}

#[test]
fn the_size_limit_is_for_a_document_and_not_for_its_file() {
    let comment = |bytes: usize| format!("---\n#{}\n", "x".repeat(bytes));
    let (first, last) = (yaml(&objects("a")), yaml(&objects("b")));
    let reading = read(&[("catalog.yaml", format!("{first}{}{last}", comment(MAX_BYTES / 8).repeat(9)))]);
    assert_eq!((codes(&reading), usable(&reading)), (vec![], vec!["a", "b"]));
    let reading = read(&[("1.yaml", format!("{first}{}", comment(MAX_BYTES))), ("2.yaml", last)]);
    assert_eq!((codes(&reading), usable(&reading)), (vec!["file-too-large"], vec!["a", "b"]));
    assert!(!reading.is_whole());
}
