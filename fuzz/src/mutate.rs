//! Small changes to an input. Most keep its YAML or JSON valid, so that they reach what comes after the parser.

use fastrand::Rng;
use muster_manifests::yaml;
use muster_object::diff::join_pointer;
use serde_json::{Value, json};

const FRAGMENTS: &str = "\n|\r|\t| |- |: |? |#|---\n|...\n|&a |*a|<<: |!!binary |!!int |>\n|\"|'|\\|[|]|{|}|,|.|/|~|@|:|-|+|*|%|=\
    |0|9|e9|e-9|Ki|m|99999999999999999999|é|\u{feff}|\u{85}|\u{2028}|\u{1b}|\0|${cluster.name}|(|)|[0]|/-1|/0";

/// Mutates inputs with nodes from a target's seeds.
pub struct Mutator {
    /// Every node of the seeds with its key.
    nodes: Vec<(String, Value)>,
    /// Boundary values of each JSON type.
    extremes: Vec<Value>,
}

/// Adds each descendant of `value` to `found`, with its JSON Pointer.
fn collect_descendants<'a>(value: &'a Value, pointer: &str, found: &mut Vec<(String, &'a Value)>) {
    let members = value.as_object().into_iter().flatten().map(|(key, member)| (join_pointer(pointer, key), member));
    let items =
        value.as_array().into_iter().flatten().zip(0..).map(|(item, index)| (format!("{pointer}/{index}"), item));
    for (pointer, node) in members.chain(items) {
        collect_descendants(node, &pointer, found);
        found.push((pointer, node));
    }
}

fn list_nodes(value: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    collect_descendants(value, "", &mut found);
    found
}

fn get_last_segment(pointer: &str) -> &str {
    pointer.rsplit('/').next().unwrap_or_default()
}

impl Mutator {
    /// Creates a mutator from the YAML or JSON documents in `seeds`.
    pub fn new(seeds: &[Vec<u8>]) -> Self {
        let documents: Value = seeds.iter().flat_map(|seed| yaml::from_slice(seed).unwrap_or_default()).collect();
        let nodes =
            list_nodes(&documents).into_iter().map(|(pointer, node)| (get_last_segment(&pointer).into(), node.clone()));
        let numbers = json!([0, 1, -1, 0.5, 1e300, i32::MAX, u32::MAX, i64::MAX, i64::MIN, u64::MAX]);
        let others = json!([null, true, false, [], {}, [null], [[]], [{}], "", "*", "/", "é", "100%", "0s", "999999h"]);
        let extremes = [numbers, others].iter().flat_map(muster_object::pod::iter_items).cloned().collect();
        Self { nodes: nodes.collect(), extremes }
    }

    /// Returns a mutation of `input` that is determined by `seed`.
    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        let mut random = Rng::with_seed(seed);
        let mut documents = match yaml::from_slice(input) {
            Ok(documents) if documents.iter().any(Value::is_object) && random.u8(..4) > 0 => Value::from(documents),
            _ => return splice_bytes(input, &mut random),
        };
        for _ in 0..random.u8(1..=3) {
            self.mutate_node(&mut documents, &mut random);
        }
        let documents = muster_object::pod::iter_items(&documents);
        match input.first() {
            Some(b'{') => documents.map(Value::to_string).collect::<String>().into_bytes(),
            _ => {
                documents.map(|document| format!("---\n{}", yaml::to_string(document))).collect::<String>().into_bytes()
            }
        }
    }

    fn mutate_node(&self, documents: &mut Value, random: &mut Rng) -> Option<()> {
        let (pointer, _) = random.choice(list_nodes(documents))?;
        let (parent, key) = pointer.rsplit_once('/')?;
        let (other_key, other) = random.choice(&self.nodes)?;
        let node = documents.pointer_mut(&pointer)?;
        match (random.u8(..8), node) {
            (0 | 1, node) => node.clone_from(random.choice(&self.extremes)?),
            (2 | 3, Value::Number(number)) => *number = random.choice([0, 1, 2, 7, 1000, i32::MAX])?.into(),
            (2 | 3, Value::String(text)) => {
                *text = String::from_utf8_lossy(&splice_bytes(text.as_bytes(), random)).into()
            }
            (2 | 3, Value::Object(map)) => _ = map.insert(other_key.clone(), other.clone()),
            (2 | 3, Value::Array(items)) => items.push(random.choice(&*items)?.clone()),
            (4, _) => match documents.pointer_mut(parent)? {
                Value::Array(items) => _ = items.remove(key.parse().ok()?),
                _ => _ = muster_object::patch::take(documents, &pointer),
            },
            (_, node) => {
                let same_key_nodes: Vec<_> = self.nodes.iter().filter(|(name, _)| name == key).collect();
                node.clone_from(&random.choice(same_key_nodes)?.1);
            }
        }
        Some(())
    }
}

fn splice_bytes(input: &[u8], random: &mut Rng) -> Vec<u8> {
    let choose_range = |random: &mut Rng| {
        let start = random.usize(..=input.len());
        let max_length = random.choice([0, 1, 4, 40]).unwrap_or_default();
        start..input.len().min(start + random.usize(..=max_length))
    };
    let inserted = match random.u8(..4) {
        0 => Vec::new(),
        1 => input[choose_range(random)].to_vec(),
        _ => random.choice(Vec::from_iter(FRAGMENTS.split('|'))).unwrap_or_default().into(),
    };
    let replaced = choose_range(random);
    [&input[..replaced.start], &inserted, &input[replaced.end..]].concat()
}
