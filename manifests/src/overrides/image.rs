//! Image references of the form `[registry/]repository[:tag][@digest]`. No defaults are applied.

use std::fmt;

use muster_object::patch::Operation;

#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
pub(crate) enum ImageComponent {
    Registry,
    Repository,
    Tag,
}

pub(super) struct ImageReference {
    registry: String,
    repository: String,
    tag: String,
    digest: String,
}

fn is_alphanumeric_or(text: &str, extra: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn is_tag(text: &str) -> bool {
    is_alphanumeric_or(text, "_.-") && !text.starts_with(['.', '-']) && text.len() <= 128
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        is_alphanumeric_or(algorithm, "-_+.") && hex.len() >= 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

impl ImageReference {
    /// Parses `[registry/]repository[:tag][@digest]`. `None` if a component is invalid.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, rest) = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => ("", name),
        };
        let (repository, tag) = rest.split_once(':').map_or((rest, None), |(repository, tag)| (repository, Some(tag)));
        let is_valid = (registry.is_empty() || is_alphanumeric_or(registry, ".:-[]"))
            && repository.split('/').all(|part| is_alphanumeric_or(part, "._-"))
            && tag.is_none_or(is_tag)
            && digest.is_none_or(is_digest);
        let [registry, repository, tag, digest] =
            [registry, repository, tag.unwrap_or_default(), digest.unwrap_or_default()].map(str::to_owned);
        is_valid.then_some(Self { registry, repository, tag, digest })
    }

    /// Returns false, and changes nothing, if the edit would produce neither a tag nor a digest.
    pub fn edit(&mut self, component: ImageComponent, op: Operation, value: &str) -> bool {
        let edited = |part: &str| match op {
            Operation::Add => format!("{part}{value}"),
            Operation::Replace => value.to_owned(),
            Operation::Remove => String::new(),
        };
        match component {
            ImageComponent::Registry => self.registry = edited(&self.registry),
            ImageComponent::Repository => self.repository = edited(&self.repository),
            ImageComponent::Tag => match edited(if self.tag.is_empty() { &self.digest } else { &self.tag }) {
                tag if op == Operation::Remove || is_tag(&tag) => (self.tag, self.digest) = (tag, String::new()),
                digest if is_digest(&digest) => (self.tag, self.digest) = (String::new(), digest),
                _ => return false,
            },
        }
        true
    }
}

impl fmt::Display for ImageReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator_if_present = |part: &str, separator| if part.is_empty() { "" } else { separator };
        let Self { registry, repository, tag, digest } = self;
        write!(
            f,
            "{registry}{}{repository}{}{tag}{}{digest}",
            separator_if_present(registry, "/"),
            separator_if_present(tag, ":"),
            separator_if_present(digest, "@")
        )
    }
}
