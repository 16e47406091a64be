//! CEL rules, which come from catalogs and so are not trusted.
//!
//! The CEL interpreter has no cost limit. So each rule is rewritten to pass every variable that it reads, and every
//! list that it loops over, through a function that counts the cost and fails once the budget is spent.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, thread};

use bundle_schema::catalog::MAX_METADATA_BYTES;
use bundle_schema::yaml::Allowance;
use bundle_schema::{Version, parse_version};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, MapExpr, StructExpr};
use cel::{Context, ExecutionError, IdedExpr, Value};
use regex::{Regex, RegexBuilder};
use serde_json::Value as Json;

use crate::bundle::Bundle;

/// Cost limits. One unit is about one value, one node of the rule's syntax tree, or 16 bytes of text.
const PER_BUNDLE: usize = 500_000;
const PER_RULE: usize = 20_000_000;
const PER_RESOLUTION: usize = 2 * PER_RULE;
const PER_PATTERN: usize = 50_000;
const PATTERN_BYTES: usize = 1 << 20;
const DEEPEST: usize = 128;
/// The parser is recursive, and gets a stack that the longest rule cannot overflow.
const PARSER_STACK_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Rules {
    meter: Arc<Meter>,
    context: OnceCell<Option<Context<'static, 'static>>>,
    known: RefCell<HashMap<String, Rule>>,
    spent: Cell<usize>,
}

struct Rule {
    /// The rewritten rule and its size. `None` if it did not compile or has exceeded a cost limit.
    expression: Option<(IdedExpr, usize)>,
    spent: usize,
    results: HashMap<usize, bool>,
}

#[derive(Default)]
struct Meter {
    spent: AtomicUsize,
    patterns: Mutex<HashMap<Arc<String>, Option<Regex>>>,
}

impl Rules {
    /// Evaluates a rule against a bundle's properties. An evaluation error counts as `false`, as in OLM. Returns `None`
    /// if the rule exceeds a limit on cost or nesting.
    pub fn evaluate(&self, text: &str, bundle: &Bundle) -> Option<bool> {
        let mut known = self.known.borrow_mut();
        if !known.contains_key(text) {
            let expression = self.spend(10_000 + 50 * text.len()).then(|| compile(text)).flatten();
            known.insert(text.to_owned(), Rule { expression, spent: 0, results: HashMap::new() });
        }
        let rule = known.get_mut(text)?;
        if let Some(result) = rule.results.get(&bundle.id) {
            return Some(*result);
        }
        let (expression, size) = rule.expression.as_ref()?;
        let mut scope = self.context.get_or_init(|| context(&self.meter)).as_ref()?.new_inner_scope();
        let properties = properties(bundle);
        self.meter.spent.store(size + weight(&properties), Relaxed);
        scope.add_variable_from_value("properties", properties);
        let result = matches!(catch_unwind(AssertUnwindSafe(|| scope.resolve(expression))), Ok(Ok(Value::Bool(true))));
        let cost = self.meter.spent.load(Relaxed).min(PER_BUNDLE);
        rule.spent += cost;
        if !self.spend(cost) || cost == PER_BUNDLE || rule.spent > PER_RULE {
            rule.expression = None;
            return None;
        }
        rule.results.insert(bundle.id, result);
        Some(result)
    }

    fn spend(&self, units: usize) -> bool {
        self.spent.set(self.spent.get().saturating_add(units));
        self.spent.get() <= PER_RESOLUTION
    }
}

impl Meter {
    fn charge(&self, units: usize) -> Result<(), ExecutionError> {
        let spent = self.spent.load(Relaxed).saturating_add(units);
        self.spent.store(spent, Relaxed);
        if spent < PER_BUNDLE { Ok(()) } else { Err(ExecutionError::function_error("cost", "over the limit")) }
    }

    /// Replaces CEL's `matches`. The interpreter's own version compiles the pattern on every call, and that cost would
    /// not be counted.
    fn matches(&self, text: &str, pattern: Arc<String>) -> Result<bool, ExecutionError> {
        self.charge((text.len() + 1).saturating_mul(pattern.len()) / 16)?;
        let mut patterns = self.patterns.lock().unwrap_or_else(PoisonError::into_inner);
        if !patterns.contains_key(&pattern) {
            self.charge(PER_PATTERN)?;
        }
        let build = |pattern: &Arc<String>| RegexBuilder::new(pattern).size_limit(PATTERN_BYTES).build().ok();
        let regex = patterns.entry(pattern).or_insert_with_key(build).as_ref();
        Ok(regex.ok_or_else(|| ExecutionError::function_error("matches", "bad pattern"))?.is_match(text))
    }
}

fn context(meter: &Arc<Meter>) -> Option<Context<'static, 'static>> {
    let (mut context, for_values, for_patterns) = (Context::default(), meter.clone(), meter.clone());
    let pass = move |value: Value, per_item: u64| -> Result<Value, ExecutionError> {
        let items = match &value {
            Value::List(items) => items.len(),
            Value::Map(map) => map.map.len(),
            _ => 0,
        };
        for_values.charge(items.saturating_mul(per_item as usize).saturating_add(weight(&value))).map(|()| value)
    };
    let matches = move |text: Arc<String>, pattern: Arc<String>| for_patterns.matches(&text, pattern);
    let compare =
        |a: Value, b: Value| -> Result<i64, ExecutionError> { Ok(version(&a)?.cmp_precedence(&version(&b)?) as i64) };
    context.add_function("@meter", pass).ok()?;
    context.add_function("@matches", matches).ok()?;
    context.add_function("semver_compare", compare).ok()?;
    Some(context)
}

/// An argument of `semver_compare`. As in OLM, a number is read as its text: catalogs write `4.9` without quotes.
fn version(value: &Value) -> Result<Version, ExecutionError> {
    let text = match value {
        Value::String(text) => text.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        _ => String::new(),
    };
    parse_version(&text).map_err(|error| ExecutionError::function_error("semver_compare", error))
}

fn compile(text: &str) -> Option<(IdedExpr, usize)> {
    let parse = || {
        let mut expression = cel::parser::Parser::new().parse(text).ok()?;
        let size = meter(&mut expression, &["properties"], 0)?;
        Some((expression, size))
    };
    thread::scope(|scope| {
        thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse).ok()?.join().ok()?
    })
}

/// Inserts the cost-counting calls into `node`, and returns its size. Returns `None` if it is nested too deeply.
fn meter(node: &mut IdedExpr, variables: &[&str], depth: usize) -> Option<usize> {
    if depth > DEEPEST {
        return None;
    }
    if is_path(node, variables) {
        wrap(node, 0);
        return Some(4);
    }
    let all = |nodes: Vec<&mut IdedExpr>, variables: &[&str]| -> Option<usize> {
        nodes.into_iter().map(|node| meter(node, variables, depth + 1)).sum()
    };
    let inside = match &mut node.expr {
        Expr::Call(call) => {
            if call.func_name == "matches" {
                call.func_name = "@matches".to_owned();
                call.args.splice(..0, call.target.take().map(|target| *target));
            }
            all(call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(), variables)?
        }
        Expr::Comprehension(each) => {
            let names = variables.iter().copied().chain([each.iter_var.as_str()]).chain(each.iter_var2.as_deref());
            let body = all(vec![&mut each.loop_cond, &mut each.loop_step], &names.collect::<Vec<_>>())?;
            let range =
                if is_path(&each.iter_range, variables) { 1 } else { all(vec![&mut each.iter_range], variables)? };
            wrap(&mut each.iter_range, body);
            body + range
        }
        Expr::List(list) => all(list.elements.iter_mut().collect(), variables)?,
        Expr::Map(MapExpr { entries }) | Expr::Struct(StructExpr { entries, .. }) => {
            let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            });
            all(parts.collect(), variables)?
        }
        Expr::Select(select) => all(vec![&mut *select.operand], variables)?,
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() / 16,
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len() / 16,
        Expr::Literal(_) | Expr::Ident(_) | Expr::Unspecified => 0,
    };
    Some(inside + 1)
}

/// Whether `node` is a variable, or a field of one.
fn is_path(node: &IdedExpr, variables: &[&str]) -> bool {
    match &node.expr {
        Expr::Ident(name) => variables.contains(&name.trim_start_matches('.')),
        Expr::Select(select) => is_path(&select.operand, variables),
        _ => false,
    }
}

fn wrap(node: &mut IdedExpr, per_item: usize) {
    let per_item = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::UInt((per_item as u64).into())) };
    let args = vec![mem::take(node), per_item];
    node.expr = Expr::Call(CallExpr { func_name: "@meter".to_owned(), target: None, args });
}

fn weight(value: &Value) -> usize {
    1 + match value {
        Value::List(items) => items.iter().map(weight).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| weight(&key.into()) + weight(value)).sum(),
        Value::String(text) => text.len() / 16,
        Value::Bytes(bytes) => bytes.len() / 16,
        _ => 0,
    }
}

/// Those past the limit on memory have the value null.
fn properties(bundle: &Bundle) -> Value {
    let allowance = Allowance::of(MAX_METADATA_BYTES);
    let each = bundle.properties.iter().map(|property| {
        let value = from_json(allowance.json(&*property.value).unwrap_or_default());
        Value::from(HashMap::from([("type", Value::from(&*property.type_)), ("value", value)]))
    });
    Value::List(Arc::new(each.collect()))
}

/// Every number is a double, as in Go's reading of JSON.
fn from_json(value: Json) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => number.as_f64().map_or(Value::Null, Value::Float),
        Json::String(text) => Value::String(Arc::new(text)),
        Json::Array(items) => Value::List(Arc::new(items.into_iter().map(from_json).collect())),
        Json::Object(map) => map.into_iter().map(|(key, it)| (key, from_json(it))).collect::<HashMap<_, _>>().into(),
    }
}
