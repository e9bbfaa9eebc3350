//! Changes to lines of JSON that leave them JSON, which changes to bytes seldom do.

use fastrand::Rng;
use serde_json::{Value, json};

/// With `raw_value`, serde_json reads an object that starts with this key as the JSON in its string.
const RAW_KEY: &str = "$serde_json::private::RawValue";

/// Changes one value in one line. `None`: the line that it picked holds no JSON.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut random = Rng::with_seed(seed.into());
    let mut lines = lines(input);
    let (at, other) = (random.choice(0..lines.len())?, random.choice(0..lines.len())?);
    let (lead, mut value) = parse(lines[at])?;
    let mut donor = parse(lines[other]).map_or(Value::Null, |(_, value)| value);
    let donor = descend(&mut donor, &mut random).take();
    change(descend(&mut value, &mut random), donor, &mut random);
    let line = [lead, value.to_string().as_bytes(), b"\n"].concat();
    lines[at] = &line;
    Some(lines.concat())
}

/// Puts a few lines of `other` in the place of a few lines of `input`. Either few may be none.
pub fn splice(input: &[u8], other: &[u8], seed: u32) -> Vec<u8> {
    let mut random = Rng::with_seed(seed.into());
    let mut few = |count: usize| {
        let start = random.usize(..=count);
        start..count.min(start + random.usize(..5))
    };
    let (mut ours, theirs) = (lines(input), lines(other));
    ours.splice(few(ours.len()), theirs[few(theirs.len())].iter().copied());
    ours.concat()
}

fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n').collect()
}

/// What stands before the line's object, and the object.
fn parse(line: &[u8]) -> Option<(&[u8], Value)> {
    let (lead, json) = line.split_at(line.iter().position(|byte| *byte == b'{')?);
    Some((lead, serde_json::from_slice(json).ok()?))
}

fn descend<'a>(value: &'a mut Value, random: &mut Rng) -> &'a mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|fields| fields.len()));
    let Some(nth) = random.choice(0..count.unwrap_or(0)).filter(|_| random.u8(..6) > 0) else { return value };
    let child = match value {
        Value::Array(items) => items.get_mut(nth),
        other => other.as_object_mut().and_then(|fields| fields.values_mut().nth(nth)),
    };
    descend(child.expect("it was counted"), random)
}

fn change(value: &mut Value, donor: Value, random: &mut Rng) {
    match (random.u8(..8), value) {
        (0, value) => *value = donor,
        (1, value) => {
            let odd = [json!(null), json!([]), json!({}), json!(-1), json!(0.5), json!({ RAW_KEY: "1" })];
            *value = random.choice(odd).unwrap_or_default();
        }
        (2, value) => (0..random.u8(1..128)).for_each(|_| *value = Value::Array(vec![value.take()])),
        (_, Value::Bool(flag)) => *flag ^= true,
        (3..6, value @ (Value::Number(_) | Value::Null)) => *value = random.u8(..8).into(),
        (_, value @ (Value::Number(_) | Value::Null)) => *value = (u64::MAX >> (random.u8(..8) * 8)).into(),
        (3, Value::String(text)) => text.clear(),
        (4, Value::String(text)) => *text = text.repeat(2_000 / text.len().max(1) + 1),
        (_, Value::String(text)) => {
            let at = text.floor_char_boundary(random.usize(..=text.len()));
            text.insert(at, random.choice(['\u{1b}', '\n', ' ', '"', '\\', '{', 'İ', '🦀']).unwrap_or('\0'));
        }
        (3, Value::Array(items)) => drop(items.pop()),
        (_, Value::Array(items)) => items.push(random.choice(items.iter()).cloned().unwrap_or(donor)),
        (3, Value::Object(fields)) => drop(fields.insert(RAW_KEY.into(), donor)),
        (4 | 5, Value::Object(fields)) => fields.retain(|_, _| random.u8(..4) > 0),
        (_, Value::Object(fields)) => fields.extend(donor.as_object().cloned().unwrap_or_default()),
    }
}
