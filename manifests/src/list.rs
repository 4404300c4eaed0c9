//! Documents of a `List` kind, which are read as their items.

use serde_json::Value;

/// The kind of a list's items: empty for a plain `List`, and `None` if `document` is not a list.
pub fn get_item_kind(document: &Value) -> Option<&str> {
    let kind = document["kind"].as_str()?.strip_suffix("List")?;
    document["metadata"]["name"].is_null().then_some(kind)
}

/// Sets the `kind` and `apiVersion` of `item` from `list`. An API server omits them in the items of a typed list.
pub fn inherit_type(item: &mut Value, list: &Value) {
    if item.is_object()
        && item["kind"].is_null()
        && item["apiVersion"].is_null()
        && let Some(kind) = get_item_kind(list).filter(|kind| !kind.is_empty())
    {
        item["kind"] = kind.into();
        item["apiVersion"] = list["apiVersion"].clone();
    }
}
