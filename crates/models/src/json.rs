//! Reading JSON from servers that leave fields out, or send them as null.

use serde_json::{Map, Value};

/// The string, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The count, or zero.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// The elements, or none.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The fields that are not null.
pub fn fields(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = value.as_object().into_iter().flatten();
    all.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value))
}

/// Whether arrays and objects nest at most `levels` deep.
pub fn within_depth(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| within_depth(item, levels - 1)),
        Value::Object(map) => levels > 0 && map.values().all(|item| within_depth(item, levels - 1)),
        _ => true,
    }
}

/// serde_json reads an object that starts with this key as the JSON in its string, or fails.
pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

pub fn has_reserved_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_reserved_key),
        Value::Object(map) => map.contains_key(RESERVED_KEY) || map.values().any(has_reserved_key),
        _ => false,
    }
}

/// Applies a JSON merge patch: objects merge, null removes, anything else replaces.
pub fn merge(target: &mut Map<String, Value>, patch: &Value) {
    for (name, value) in patch.as_object().into_iter().flatten() {
        match (target.get_mut(name), value) {
            (_, Value::Null) => drop(target.shift_remove(name)),
            (Some(Value::Object(inner)), Value::Object(_)) => merge(inner, value),
            _ => drop(target.insert(name.clone(), value.clone())),
        }
    }
}

/// `object` with those of `extra`'s fields that it lacks.
pub fn extended(mut object: Value, extra: &Value) -> Value {
    if let Some(map) = object.as_object_mut() {
        for (name, value) in fields(extra) {
            map.entry(name).or_insert_with(|| value.clone());
        }
    }
    object
}
