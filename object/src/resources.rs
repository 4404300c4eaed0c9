//! Kubernetes resource lists.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::quantity::{self, Quantity};

/// Amounts by resource name: `cpu` in millicores, all others in whole units.
pub type Resources = BTreeMap<String, u64>;

/// Parses a Kubernetes resource list. Anything but a JSON object is an empty list.
pub fn parse_resources(list: &Value) -> Result<Resources, quantity::InvalidQuantity> {
    let parse_amount = |(name, value): (&String, &Value)| {
        let quantity = Quantity::from_json(value)?;
        Ok((name.clone(), if name == "cpu" { quantity.to_millis() } else { quantity.to_units() }))
    };
    list.as_object().into_iter().flatten().map(parse_amount).collect()
}

/// Adds up `lists` by resource name, saturating.
pub fn sum_resources<'a>(lists: impl IntoIterator<Item = &'a Resources>) -> Resources {
    let mut total = Resources::new();
    for (name, amount) in lists.into_iter().flatten() {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.saturating_add(*amount);
    }
    total
}
