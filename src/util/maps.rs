//! Parts of maps.

use std::collections::BTreeMap;

pub fn only<'a, T: Clone>(
    map: &BTreeMap<String, T>,
    keys: impl IntoIterator<Item = &'a String>,
) -> BTreeMap<String, T> {
    keys.into_iter().filter_map(|key| Some((key.clone(), map.get(key)?.clone()))).collect()
}
