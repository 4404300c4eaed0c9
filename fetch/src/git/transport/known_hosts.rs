//! Checks an SSH host's key against a `known_hosts` file.

use ssh2::{CheckResult, KnownHostFileKind, KnownHosts, Session};

use crate::git::address::HostedAddress;

/// Each type of key in the file, with the algorithms that use it, in order of preference.
const KEY_ALGORITHMS: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
];

/// Omits marker lines and revoked keys. libssh2 ignores markers, so it would trust a key that another line revokes.
fn list_usable_lines(known_hosts: &str) -> Vec<&str> {
    let lines = || known_hosts.lines().map(str::trim);
    let revoked: Vec<_> = lines().filter_map(|line| line.strip_prefix("@revoked")?.split_whitespace().nth(2)).collect();
    lines().filter(|line| !line.starts_with('@') && !revoked.iter().any(|key| line.contains(key))).collect()
}

/// The keys that a file lists for one host.
pub struct HostKeys<'a> {
    address: &'a HostedAddress,
    by_algorithms: Vec<(&'static str, KnownHosts)>,
}

impl<'a> HostKeys<'a> {
    /// Reads `known_hosts`, the file's content. As in OpenSSH, an invalid line is skipped.
    pub fn parse(session: &Session, known_hosts: &str, address: &'a HostedAddress) -> Result<Self, ssh2::Error> {
        let lines = list_usable_lines(known_hosts);
        let mut by_algorithms = Vec::new();
        for (key_type, algorithms) in KEY_ALGORITHMS {
            let mut keys = session.known_hosts()?;
            for line in lines.iter().filter(|line| line.split_whitespace().nth(1) == Some(key_type)) {
                _ = keys.read_str(line, KnownHostFileKind::OpenSSH);
            }
            // A mismatch shows that the host is listed.
            if matches!(keys.check_port(&address.host, address.port, &[0]), CheckResult::Mismatch) {
                by_algorithms.push((algorithms, keys));
            }
        }
        Ok(Self { address, by_algorithms })
    }

    /// Returns the algorithms to offer, so that the host presents a type of key that is listed. Empty if none is.
    pub fn format_algorithms(&self) -> String {
        self.by_algorithms.iter().map(|(algorithms, _)| *algorithms).collect::<Vec<_>>().join(",")
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        let HostedAddress { host, port, .. } = self.address;
        self.by_algorithms.iter().any(|(_, keys)| matches!(keys.check_port(host, *port, key), CheckResult::Match))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_revoked_host_key_is_dropped_wherever_it_is_listed() {
        let listed = "a ssh-ed25519 OLD\n@revoked * ssh-ed25519 OLD\n@cert-authority * ssh-rsa CA\n a ssh-ed25519 NEW";
        assert_eq!(super::list_usable_lines(listed), ["a ssh-ed25519 NEW"]);
    }
}
