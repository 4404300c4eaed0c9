//! Kubernetes quantities (`500m`, `3Gi`, `1e3`), compared exactly.

use std::str::FromStr;

use serde_json::Value;

/// A quantity in billionths, which is Kubernetes' precision. Finer input rounds away from zero, as in Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

/// The error for text that is not a [`Quantity`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m, 2 or 3Gi")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// Reads a JSON string or number.
    pub fn from_json(value: &Value) -> Result<Self, InvalidQuantity> {
        match value {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
    }

    /// Thousandths, rounded up; negative quantities give 0.
    pub fn to_millis(self) -> u64 {
        self.divide_rounding_up(1_000_000)
    }

    /// Whole units, rounded up; negative quantities give 0.
    pub fn to_units(self) -> u64 {
        self.divide_rounding_up(1_000_000_000)
    }

    fn divide_rounding_up(self, divisor: u128) -> u64 {
        u64::try_from(self.0.max(0).unsigned_abs().div_ceil(divisor)).unwrap_or(u64::MAX)
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse_quantity(text).ok_or_else(|| InvalidQuantity(text.into()))
    }
}

fn parse_quantity(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digit_count =
        unsigned.find(|character: char| !character.is_ascii_digit() && character != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(digit_count);
    let (integer_part, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mantissa: u128 = format!("{integer_part}{fraction}").parse().ok()?;
    let (binary_exponent, decimal_exponent) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        "Ki" => (10, 0),
        "Mi" => (20, 0),
        "Gi" => (30, 0),
        "Ti" => (40, 0),
        "Pi" => (50, 0),
        "Ei" => (60, 0),
        exponent => (0, exponent.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let scaled = mantissa.checked_mul(1 << binary_exponent)?;
    let shift: i32 = decimal_exponent + 9 - i32::try_from(fraction.len()).ok()?;
    let nanos = match (10u128.checked_pow(shift.unsigned_abs()), shift >= 0) {
        (Some(factor), true) => scaled.checked_mul(factor)?,
        (Some(divisor), false) => scaled.div_ceil(divisor),
        (None, true) => return None,
        (None, false) => scaled.min(1),
    };
    let nanos = i128::try_from(nanos).ok()?;
    Some(Quantity(if text.starts_with('-') { -nanos } else { nanos }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_or_panic(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn equivalent_notations_are_equal() {
        for (a, b) in
            [("1000m", "1"), ("0.1", "100m"), ("3072Mi", "3Gi"), ("1e3", "1k"), ("1.5Ki", "1536"), (".5", "500m")]
        {
            assert_eq!(parse_or_panic(a), parse_or_panic(b), "{a} and {b}");
        }
        assert_ne!(parse_or_panic("1G"), parse_or_panic("1Gi"));
        assert_eq!(
            (parse_or_panic("1E").to_units(), parse_or_panic("0.1n"), parse_or_panic("-1").to_millis()),
            (10u64.pow(18), Quantity(1), 0)
        );
    }

    #[test]
    fn invalid_quantities_are_rejected() {
        for text in ["", ".", "Gi", "1GB", "1.2.3", "1e", "1 Gi", "--1", "1e99", "1K"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
