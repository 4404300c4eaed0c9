//! Quantities, image names and CEL.

#[path = "../../manifests/src/overrides/image.rs"]
mod image;

use image::{ImageComponent, ImageReference};
use muster_object::{expression::Expression, patch::Operation, quantity::Quantity};
use serde_json::json;

fn split_seeds(text: &str, separator: char) -> Vec<Vec<u8>> {
    text.split(separator).map(Into::into).collect()
}

pub fn list_quantity_seeds() -> Vec<Vec<u8>> {
    split_seeds("0 500m 1.5Gi -2k +.5 1e3 12E-4 100n 7Ei 3. 0.000001u", ' ')
}

/// Checks that a quantity agrees with the floating-point calculation, and with other spellings of itself.
pub fn check_quantity(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Ok(quantity) = text.parse::<Quantity>() else { return false };
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let factor = match &text[number.len()..] {
        "" => 1.0,
        binary if binary.ends_with('i') => 1024f64.powi("_KMGTPE".find(&binary[..1]).unwrap() as i32),
        decimal => 1000f64.powi("num_kMGTPE".find(decimal).unwrap() as i32 - 3),
    };
    let millis = (number.parse::<f64>().unwrap() * factor * 1e3).clamp(0.0, u64::MAX as f64);
    assert!((quantity.to_millis() as f64 - millis).abs() <= 1.0 + millis * 1e-9, "{quantity:?} and {millis}");
    assert!(quantity.to_millis() == u64::MAX || quantity.to_units() == quantity.to_millis().div_ceil(1000));
    if !text.starts_with(['+', '-']) {
        assert_eq!(format!("+00{text}").parse::<Quantity>().unwrap(), quantity);
        assert!(format!("-{text}").parse::<Quantity>().unwrap() <= Quantity::default());
    }
    true
}

/// Returns the seeds, each an image, a space, and the value of an override.
pub fn list_image_seeds() -> Vec<Vec<u8>> {
    let digest = format!("sha256:{}", "ab".repeat(32));
    split_seeds(
        &format!("nginx v2,localhost:5000/a/b:1.2 r.io,[::1]:80/a_b -x,r.io/a:1@{digest} 0,a@{digest} {digest}"),
        ',',
    )
}

/// Checks that an image round-trips, and that editing its tag preserves its name.
pub fn check_image(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (text, value) = text.split_once(' ').unwrap_or((&text, ""));
    let edited = |text: &str, component, op| {
        let mut image = ImageReference::parse(text)?;
        image.edit(component, op, value);
        Some(image.to_string())
    };
    let Some(image) = ImageReference::parse(text) else { return false };
    assert_eq!(image.to_string(), text);
    let name = edited(text, ImageComponent::Tag, Operation::Remove).unwrap();
    for op in [Operation::Add, Operation::Replace, Operation::Remove] {
        let retagged = edited(text, ImageComponent::Tag, op).unwrap();
        assert_eq!(edited(&retagged, ImageComponent::Tag, Operation::Remove).as_ref(), Some(&name), "{retagged}");
        for component in [ImageComponent::Registry, ImageComponent::Repository] {
            assert!(edited(text, component, op).unwrap().ends_with(&text[name.len()..]));
        }
    }
    true
}

pub fn list_expression_seeds() -> Vec<Vec<u8>> {
    let sources = "x.cost * 2.0 / double(x.ready - 1);has(x.name) ? size(x.name) % 3 : -9223372036854775807;\
        x.all.filter(c, c.type.matches('^R.*')).exists(c, c.type + 'é' in ['Ready', \"\\u00e9\"]);\
        timestamp('2020-01-01T00:00:00Z') + duration('1h') > timestamp(x.at) || {'a': [1u]}['a'][0] == uint('1')";
    split_seeds(sources, ';')
}

/// Checks that an expression terminates, and evaluates to a value of at most one type.
pub fn check_expression(input: &[u8]) -> bool {
    let Ok(expression) = Expression::compile(&String::from_utf8_lossy(input)) else { return false };
    let x = json!({"cost": 1.5, "ready": 2, "name": "é", "at": "2020-01-01T00:00:00Z", "all": [{"type": "Ready"}]});
    let number = expression.evaluate_number("x", &x);
    let boolean = expression.evaluate_bool("x", &x);
    assert!(number.as_ref().map_or(true, |number| number.is_finite() && boolean.is_err()));
    number.is_ok() || boolean.is_ok()
}
