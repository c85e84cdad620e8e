//! Keeping the fields that this release does not know when it rewrites a record.
//!
//! A field is unknown if reading the stored record and serializing it again loses it. It is put back into the
//! new record wherever the object that held it is still there.

mod identity;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

#[cfg(test)]
pub use self::identity::IDENTITIES;

/// `record` with the unknown fields of `stored`. `None` if there is none to keep.
pub fn keep_unknown<T: Serialize + DeserializeOwned>(stored: &Value, record: &T) -> Option<Value> {
    let (known, new) = (as_read::<T>(stored)?, serde_json::to_value(record).ok()?);
    let mut found = Vec::new();
    find(&mut vec![], [stored, &known, &new], &mut found);
    let mut kept = None;
    for (path, value) in found {
        // A field that would bring back a removed entry, option or variant goes with that.
        let tried = with_field(kept.as_ref().unwrap_or(&new).clone(), &path, value);
        kept = tried.filter(|tried| as_read::<T>(tried).as_ref() == Some(&new)).or(kept);
    }
    kept
}

/// What this release knows of `stored`.
pub fn as_read<T: Serialize + DeserializeOwned>(stored: &Value) -> Option<Value> {
    serde_json::to_value(T::deserialize(stored).ok()?).ok()
}

/// One step of a path into a JSON value.
#[derive(Clone, Copy)]
enum Segment<'a> {
    Key(&'a str),
    Index(usize),
}

/// Gathers each unknown field with its path in the new record. The three values are the same part of the
/// stored record, of what is known of that, and of the new record. One that is left out for being a default
/// is null.
fn find<'a>(
    path: &mut Vec<Segment<'a>>,
    [stored, known, new]: [&'a Value; 3],
    found: &mut Vec<(Vec<Segment<'a>>, &'a Value)>,
) {
    let parent = match path.last() {
        Some(Segment::Key(key)) => *key,
        _ => "",
    };
    for (key, stored) in stored.as_object().into_iter().flatten() {
        path.push(Segment::Key(key));
        match (known.get(key), new.get(key)) {
            (None, None) => found.push((path.clone(), stored)),
            (Some(known), Some(new)) if !identity::is_same_field(parent, key, known, new) => {}
            _ => find(path, [stored, &known[key], &new[key]], found),
        }
        path.pop();
    }
    let items = |list: &'a Value| list.as_array().into_iter().flatten();
    for (stored, known) in items(stored).zip(items(known)) {
        if let Some(index) = items(new).position(|new| identity::is_same_item(parent, known, new)) {
            path.push(Segment::Index(index));
            find(path, [stored, known, &new[index]], found);
            path.pop();
        }
    }
}

/// `record` with `value` put at `path`, and any missing objects on the way created.
/// `None` if something else is in the way.
fn with_field(mut record: Value, path: &[Segment], value: &Value) -> Option<Value> {
    let place = path.iter().try_fold(&mut record, |place, segment| match *segment {
        Segment::Key(key) => Some(place.as_object_mut()?.entry(key).or_insert(Map::new().into())),
        Segment::Index(index) => place.get_mut(index),
    })?;
    *place = value.clone();
    Some(record)
}
