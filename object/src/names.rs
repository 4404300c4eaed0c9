//! Kubernetes' rules for names and labels.

const MAX_LABEL_LENGTH: usize = 63;
const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// Whether `text` has 1 to `max_length` bytes that satisfy `is_alphanumeric`, or are `separators` other than at its ends.
fn is_token(text: &str, max_length: usize, is_alphanumeric: fn(&u8) -> bool, separators: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max_length
        && bytes.first().is_some_and(is_alphanumeric)
        && bytes.last().is_some_and(is_alphanumeric)
        && bytes.iter().all(|byte| is_alphanumeric(byte) || separators.contains(byte))
}

fn is_lowercase_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// Whether `text` is an RFC 1123 label, as a namespace's name must be.
pub fn is_dns_label(text: &str) -> bool {
    is_token(text, MAX_LABEL_LENGTH, is_lowercase_alphanumeric, b"-")
}

/// Whether `text` is an RFC 1123 subdomain. As in Kubernetes, only its total length is limited.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH
        && text.split('.').all(|label| is_token(label, MAX_SUBDOMAIN_LENGTH, is_lowercase_alphanumeric, b"-"))
}

/// Whether `name` and each of its labels have a length that DNS permits. Its characters are not checked.
pub fn is_within_dns_limits(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN_LENGTH && name.split('.').all(|label| (1..=MAX_LABEL_LENGTH).contains(&label.len()))
}

/// Whether `text` is a valid label value, which may be empty.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_token(text, MAX_LABEL_LENGTH, u8::is_ascii_alphanumeric, b"-_.")
}

/// Whether `text` is a valid label key: a name, optionally after a subdomain and `/`.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dns_label_starts_and_ends_with_a_lowercase_letter_or_digit() {
        for valid in ["a", "0", "a-b", &"a".repeat(63)] {
            assert!(is_dns_label(valid), "{valid}");
        }
        for invalid in ["", "-a", "a-", "A", "a.b", "a_b", &"a".repeat(64)] {
            assert!(!is_dns_label(invalid), "{invalid}");
        }
    }

    #[test]
    fn subdomain_limits_only_its_total_length() {
        let long_label = "a".repeat(64);
        assert!(is_dns_subdomain("eu-1.prod") && is_dns_subdomain(&long_label));
        assert!(!is_within_dns_limits(&long_label));
        for invalid in ["", "-a", "a..b", "a.-b", "a.", &"a".repeat(254)] {
            assert!(!is_dns_subdomain(invalid), "{invalid}");
        }
    }

    #[test]
    fn label_key_has_an_optional_subdomain_prefix() {
        assert!(is_label_key("Tier_1") && is_label_key("muster.dev/agent"));
        for invalid in ["", "/a", "a/", "A.b/c", "a/b/c", "_a"] {
            assert!(!is_label_key(invalid), "{invalid}");
        }
    }
}
