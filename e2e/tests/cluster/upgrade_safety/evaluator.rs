//! marline's check of objects against a schema, beside the API server's, on generated schemas and objects.

use e2e::{Cluster, Kind, PATIENCE, eventually, kind};
use fastrand::Rng;
use marline_compat::{Impact, ObjectCheck};
use marline_model::SchemaChange;
use serde_json::{Value, json};

const GROUP: &str = "evaluator.example.com";
const OBJECTS_EACH: usize = 3;
/// Fields' names, each as a rule spells it.
const NAMES: [(&str, &str); 6] = [
    ("a", "a"),
    ("namespace", "__namespace__"),
    ("x-y", "x__dash__y"),
    ("x.y/z", "x__dot__y__slash__z"),
    ("x__y", "x__underscores__y"),
    ("if", "__if__"),
];

/// For each type: its schema, keywords to add to it, rules on two fields `$a` and `$b` of that type, and values.
fn types() -> Value {
    let text = json!({ "type": "string", "maxLength": 40 });
    let formatted = |format: &str| json!({ "type": "string", "maxLength": 40, "format": format });
    let compared = json!(["$a <= $b", "$a == $b", "$a != $b", "$a in [$b]"]);
    json!([
        [
            text,
            [
                { "pattern": "^[\\w.-]{1,5}$" }, { "pattern": "^.$" }, { "pattern": "^\\S+$" },
                { "pattern": "^\\pL+$" }, { "pattern": "^[a[b]" }, { "pattern": "^[^a&&b]$" },
                { "pattern": "^[[:alpha:]]*$" }, { "pattern": "\\<" },
                { "minLength": 2 }, { "maxLength": 1 }, { "enum": ["a", "é"] }, { "not": { "pattern": "^a" } },
                { "oneOf": [{ "pattern": "^\\w" }, { "minLength": 2 }] }, { "default": "a" },
            ],
            [
                "$a.matches('^[\\\\w.-]{1,63}$')", "!$a.matches('^\\\\w$')", "size($a) < 2", "$a < $b",
                "$a.lowerAscii() == $a", "$a + $b != 'aa'", "$a.startsWith($b)", "$a in ['a', 'é']",
                "$a.contains('b') || isURL($a)",
            ],
            ["", "a", "ab", "A", "é", "a b", "<", "[", "&", "a.b-c", 1],
        ],
        [
            text,
            [
                { "format": "uri" }, { "format": "date-time" }, { "format": "ipv4" }, { "format": "ipv6" },
                { "format": "email" }, { "format": "hostname" }, { "format": "cidr" }, { "format": "date" },
                { "format": "uuid" }, { "format": "password" }, { "format": "made-up" },
            ],
            [],
            [
                "/healthz", "https://example.com", "word", "2026-01-01T00:00:00Z", "2026-01-01t00:00:00.5+01:00",
                "2026-01-01", "10.0.0.1", "010.0.0.1", "::ffff:10.0.0.1", "10.0.0.0/8", "A <a@example.com>", "",
            ],
        ],
        [formatted("duration"), [], compared, ["90s", "2m", "120s", "1h"]],
        [
            formatted("date-time"), [], compared,
            ["2026-01-01T01:00:00+01:00", "2026-01-01T00:00:00Z", "2026-01-01T00:30:00Z"],
        ],
        [formatted("byte"), [], ["size($a) == 1", "$a == b'a'"], ["YQ==", "YWI="]],
        [
            { "type": "integer" },
            [
                { "maximum": 2 }, { "minimum": 2, "exclusiveMinimum": true }, { "minimum": 2.5 }, { "multipleOf": 2 },
                { "enum": [1, 2] }, { "format": "int32" }, { "anyOf": [{ "maximum": 0 }, { "minimum": 3 }] },
            ],
            ["$a / 2 == 1", "$a % 2 == 0", "$a - $b > 0", "double($a) < 1.5", "string($a) == '1'"],
            [-1, 0, 1, 2, 3, 4, 5_000_000_000u64, 1.5],
        ],
        [
            { "type": "number" },
            [
                { "maximum": 1.5 }, { "minimum": 1, "exclusiveMinimum": true }, { "multipleOf": 0.1 },
                { "enum": [1, 1.5] },
            ],
            ["$a / $b > 0.4", "$a * 2.0 == 3.0", "$a == $b", "string($a) == '1'", "type($a) == double"],
            [1, 2, 1.5, 0.3, 1e21],
        ],
        [
            { "x-kubernetes-int-or-string": true, "maxLength": 40 },
            [{ "pattern": "^\\d+%$" }, { "anyOf": [{ "type": "integer" }, { "type": "string" }] }],
            ["type($a) == string ? $a.endsWith('%') : $a < 2", "$a == 1"],
            [1, 2, "1", "50%", true],
        ],
        [
            { "type": "array", "maxItems": 4, "items": text },
            [{ "x-kubernetes-list-type": "set" }, { "minItems": 2 }, { "maxItems": 1 }],
            [
                "$a.all(x, x in $b)", "$a.exists_one(x, x == 'a')", "$a.filter(x, x != 'a').size() == 1",
                "'aa' in $a.map(x, x + x)", "$a[0] == 'a'",
            ],
            [[], ["a"], ["a", "b"], ["b", "a"], ["a", "a"], [null]],
        ],
        [
            { "type": "array", "maxItems": 4, "items": text, "x-kubernetes-list-type": "set" },
            [],
            ["$a == $b", "$a == ['a', 'b']", "size($a + $b) == 2"],
            [["a", "b"], ["b", "a"], ["a"]],
        ],
        [
            {
                "type": "array", "maxItems": 4,
                "items": { "type": "object", "properties": { "k": { "type": "integer", "default": 1 } } },
            },
            [{ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"] }],
            ["$a.all(x, $a.exists_one(y, x.k == y.k))", "$a == $a.filter(x, x.k > 1)"],
            [[{ "k": 1 }, {}], [{ "k": 1, "stray": 1 }, { "k": 2 }], [{ "k": 2 }, { "k": 1 }]],
        ],
        [
            { "type": "object", "maxProperties": 4, "additionalProperties": { "type": "integer" } },
            [{ "minProperties": 1 }, { "additionalProperties": { "type": "integer", "nullable": true } }],
            ["'x-y' in $a", "has($a.k)", "size($a) == 1", "$a[?'k'].orValue(0) == 1"],
            [{}, { "k": 1 }, { "k": null }, { "x-y": 1, "k": 2 }],
        ],
    ])
}

fn pick(rng: &mut Rng, list: &Value) -> Value {
    rng.choice(list.as_array().unwrap()).cloned().unwrap_or_default()
}

/// A schema for each keyword and each rule, with some objects for it.
fn cases(rng: &mut Rng) -> Vec<(Value, Vec<Value>)> {
    let around = json!([
        {}, {}, {}, { "maxProperties": 2 }, { "required": ["b"] }, { "not": { "required": ["stray"] } },
        { "x-kubernetes-preserve-unknown-fields": true, "maxProperties": 2 },
    ]);
    let mut cases = Vec::new();
    for type_ in types().as_array().unwrap() {
        for addition in type_[1].as_array().unwrap().iter().chain(type_[2].as_array().unwrap()) {
            let (name, spelled) = rng.choice(NAMES).unwrap();
            let (mut field, mut schema) = (type_[0].clone(), pick(rng, &around));
            field["nullable"] = rng.bool().into();
            match addition.as_str() {
                Some(rule) => {
                    let rule = format!("has($a) && (!has($b) || ({rule}))");
                    let rule = rule.replace("$a", &format!("self.{spelled}")).replace("$b", "self.b");
                    schema["x-kubernetes-validations"] = json!([{ "rule": rule }]);
                }
                None => json_patch::merge(&mut field, addition),
            }
            json_patch::merge(&mut schema, &json!({ "type": "object", "properties": { name: field, "b": field } }));
            let object = |_| {
                let mut object = json!({ name: pick(rng, &type_[3]), "b": pick(rng, &type_[3]) });
                json_patch::merge(&mut object, &pick(rng, &json!([{}, {}, { "stray": 1 }, { "b": null }])));
                if rng.u8(..10) == 0 {
                    object[name] = Value::Null;
                }
                object
            };
            cases.push((schema, (0..OBJECTS_EACH).map(object).collect()));
        }
    }
    cases
}

/// `Some(true)` if marline would refuse an upgrade to this schema, and `None` if it would warn.
fn marline_rejects(schema: &Value, object: &Value) -> Option<bool> {
    let change = SchemaChange {
        group: GROUP.into(),
        plural: String::new(),
        listed_version: "v1".into(),
        version: "v1".into(),
        old: json!({ "x-kubernetes-preserve-unknown-fields": true }).to_string(),
        new: schema.to_string(),
    };
    let check = || {
        let mut impact = Impact::default();
        ObjectCheck::new(&change).effect_on(object).into_iter().for_each(|effect| impact.add(Some(""), effect));
        json!(impact)
    };
    let thread = std::thread::Builder::new().stack_size(ObjectCheck::STACK_BYTES);
    let impact = std::thread::scope(|scope| thread.spawn_scoped(scope, check).unwrap().join().unwrap());
    let [rejected, unchecked] = ["rejected", "unchecked"].map(|finding| impact[finding]["count"] != 0);
    (rejected || !unchecked).then_some(rejected)
}

/// `E2E_SEED` gives other cases.
pub async fn objects_are_judged_as_the_api_server_judges_them(cluster: &Cluster) {
    let seed = std::env::var("E2E_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let cases: Vec<_> = (0..2).flat_map(|_| cases(&mut rng)).collect();
    let root = |properties: Value| json!({ "type": "object", "properties": properties });
    let all =
        root(cases.iter().enumerate().map(|(index, (schema, _))| (format!("c{index}"), schema.clone())).collect());
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("cases.{GROUP}") },
        "spec": {
            "group": GROUP, "scope": "Cluster", "names": { "plural": "cases", "kind": "Case" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": all } }],
        },
    });
    cluster.all(kind::CRD).create(&crd).await.unwrap();
    let objects = cluster.all(Kind::new(&format!("{GROUP}/v1"), "cases")).dry_run();
    let empty = json!({ "apiVersion": format!("{GROUP}/v1"), "kind": "Case", "metadata": { "name": "case" } });
    eventually("the CRD to be served", PATIENCE, async || objects.create(&empty).await).await;
    // The API server delays each create by two seconds while a CRD is less than five seconds old.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;

    let (mut verdicts, mut differences) = (Vec::new(), Vec::new());
    for (index, (schema, values)) in cases.iter().enumerate() {
        for value in values {
            let (field, mut object) = (format!("c{index}"), empty.clone());
            object[&field] = value.clone();
            let refusal = objects.create(&object).await.err().map(|error| error.to_string());
            assert!(refusal.as_ref().is_none_or(|why| why.contains("is invalid")), "{refusal:?}");
            let verdict = marline_rejects(&root(json!({ field: schema })), &object);
            // A null passes marline's check wherever it is allowed, though the API server also looks for it in an enum.
            let is_lenient = refusal.as_ref().is_some_and(|why| why.contains("Unsupported value: null"));
            if verdict == Some(refusal.is_none()) && !is_lenient {
                differences.push(format!("{value} under {schema}: the API server says {refusal:.300?}"));
            }
            verdicts.push(verdict);
        }
    }
    let [rejected, accepted, unknown] =
        [Some(true), Some(false), None].map(|verdict| verdicts.iter().filter(|found| **found == verdict).count());
    println!("{} schemas: {rejected} objects rejected, {accepted} accepted and {unknown} unknown", cases.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(rejected.min(accepted) > unknown / 2, "too few objects were judged");
}
