//! Which files of a catalog folder are read, and how unrelated or broken files affect the result.

use std::os::unix::fs::symlink;

use bundle_schema::catalog::{self, is_catalog};

use crate::fixture::{codes, folder, json_lines, objects, read, usable, yaml};

fn package(name: &str) -> String {
    yaml(&objects(name))
}

#[test]
fn ignore_files_apply_below_their_folder() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("", "", &["a", "b", "c"]),
        ("/a.yaml\r\n", "", &["b", "c"]),
        ("# all of it\nsub/", "", &["a"]),
        ("", "/*.yaml", &["a", "c"]),
        ("*.yaml", "!b.yaml", &["b"]),
        ("**/*\n!*.yaml\n**/objects/*.yaml", "", &["a", "b"]),
        ("!*.yaml\nobjects/", "", &["a", "b"]),
    ];
    for (top, below, expected) in cases {
        let reading = read(&[
            (".indexignore", top.to_string()),
            ("a.yaml", package("a")),
            ("sub/.indexignore", below.to_string()),
            ("sub/b.yaml", package("b")),
            ("sub/objects/c.yaml", package("c")),
        ]);
        assert_eq!((codes(&reading), usable(&reading)), (vec![], expected.to_vec()), "{top:?} {below:?}");
    }
}

#[test]
fn another_file_is_reported_and_stops_nothing() {
    let list = format!("[{}]", objects("b")[0]);
    let deep = format!("{}{}", "{\"a\":".repeat(5000), "}".repeat(5000));
    let cases: &[(&str, &[u8], &str, bool)] = &[
        ("README.md", b"# Ours\nNote: use: schema: olm.package\n---\nMore: [\n", "stray-file", true),
        ("OWNERS", b"approvers: [a]\n", "stray-file", true),
        ("logo.png", b"\x89PNG\r\n\xff", "stray-file", true),
        ("role.yaml", b"kind: Role\n", "stray-file", true),
        (".indexignore", b"{a\n", "invalid-pattern", true),
        ("b.yaml", b"name: [\n", "syntax", false),
        ("b.yaml", b"name: \xff\n", "syntax", false),
        ("b.yaml", b"name: b\ndefaultChannel: stable\n", "unidentified-object", false),
        ("b.yaml", b"schema: olm.channel\nname: stable\n", "unidentified-object", false),
        ("b.json", list.as_bytes(), "unidentified-object", false),
        ("b.json", deep.as_bytes(), "too-deep", false),
        ("index.db", b"SQLite format 3\0\x10\0", "sqlite-index", false),
    ];
    for (name, bytes, code, is_whole) in cases {
        let reading = read(&[("a.yaml", package("a").as_bytes()), (name, bytes)]);
        assert_eq!((codes(&reading), reading.is_whole()), (vec![*code], *is_whole), "{name}");
        assert!(reading.findings[0].file.as_ref().unwrap().ends_with(name));
        assert_eq!(usable(&reading), ["a"]);
    }
}

#[test]
fn links_stay_inside_and_lead_to_each_file_once() {
    let tree = folder(&[("catalog/..data/a.yaml", package("a")), ("outside.yaml", package("b"))]);
    let root = tree.path().join("catalog");
    symlink("..data/a.yaml", root.join("a.yaml")).unwrap();
    symlink("..", root.join("..data/up")).unwrap();
    let reading = catalog::read(&root);
    assert_eq!((codes(&reading), usable(&reading)), (vec![], vec!["a"]));

    symlink("../outside.yaml", root.join("b.yaml")).unwrap();
    symlink("itself", root.join("itself")).unwrap();
    let reading = catalog::read(&root);
    assert_eq!((codes(&reading), usable(&reading)), (vec!["unreadable"; 2], vec!["a"]));
}

#[test]
fn an_empty_folder_is_whole_and_a_missing_one_is_not() {
    let tree = folder(&[("empty.yaml", "")]);
    let (empty, missing) = (catalog::read(tree.path()), catalog::read(&tree.path().join("absent")));
    assert_eq!((codes(&empty), empty.is_whole()), (vec!["empty-catalog"], true));
    assert_eq!((codes(&missing), missing.is_whole()), (vec!["unreadable"], false));
}

#[test]
fn a_catalog_is_told_from_a_bundle() {
    let (csv, package_file) = ("kind: ClusterServiceVersion\n", "packageName: a\nchannels: [{currentCSV: a.v1}]\n");
    let (documents, lines, both) = (package("a"), json_lines(&objects("a")), format!("{package_file}---\n{csv}"));
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: &[(Files, &str, bool)] = &[
        (&[("deep/er/index", &documents)], "", true),
        (&[("a.json", &lines)], "a.json", true),
        (&[("a.yaml", "schema: olm.package\nname: [")], "a.yaml", true),
        (&[("a.yaml", "schema: olm.bundle\nx:\n  kind: ClusterServiceVersion\n")], "", true),
        (&[("index.db", "SQLite format 3\0")], "index.db", true),
        (&[("package.yaml", package_file), ("1/csv.yaml", csv)], "", true),
        (&[("package.yaml", package_file), ("csv.yaml", csv)], "", false),
        (&[("all.yaml", &both)], "all.yaml", false),
        (&[("csv.yaml", csv), ("catalog/a.yaml", &documents)], "", false),
        (&[("manifests/csv.yaml", csv), ("a.yaml", &documents)], "", false),
        (&[("crd.yaml", "kind: CustomResourceDefinition\nschema: {}\n")], "", false),
        (&[("a.yaml", &documents)], "absent", false),
    ];
    for (files, path, expected) in cases {
        assert_eq!(is_catalog(&folder(files).path().join(path)), *expected, "{files:?}");
    }
}
