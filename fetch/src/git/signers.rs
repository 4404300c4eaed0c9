//! Verifies commit signatures. As in Git itself, `ssh-keygen` and `gpg` do the verification.

use std::{
    path::Path,
    process::{Command, Output, Stdio},
};

use git2::{ObjectFormat, Oid};

use crate::{
    credentials::Credentials,
    repository::Repository,
    text_file::{TextFileError, read_text},
};

/// Why a commit's signature is not accepted. The message continues a sentence that names the commit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    /// The commit has no signature.
    #[error("it is not signed")]
    Unsigned,
    /// The signature is invalid, or its key is not accepted.
    #[error("it is not signed by a listed key that is still valid")]
    UntrustedKey,
    /// The signature was not checked.
    #[error("cannot run {program} to verify its signature: {message}")]
    VerifierFailed {
        /// The name of the verifier.
        program: &'static str,
        /// The cause.
        message: String,
    },
}

/// The contents of a repository's files of allowed SSH signers and PGP keys.
pub struct Signers {
    ssh: Option<String>,
    pgp: Option<String>,
}

impl Signers {
    /// Reads both files. Returns `None` if neither is configured, so that no signature is required.
    pub fn read(credentials: &Credentials) -> Result<Option<Self>, TextFileError> {
        let ssh = credentials.allowed_signers_file.as_deref().map(read_text).transpose()?;
        let pgp = credentials.pgp_keys_file.as_deref().map(read_text).transpose()?;
        Ok((ssh.is_some() || pgp.is_some()).then_some(Self { ssh, pgp }))
    }

    /// Returns a digest that changes whenever either file does.
    pub fn compute_digest(&self) -> muster_object::Digest {
        muster_object::Digest::hash_parts([&self.ssh, &self.pgp].map(|keys| keys.clone().unwrap_or_default()))
    }

    /// Verifies the signature of `commit`. Temporary files are created in `parent_directory`.
    pub fn verify_commit(
        &self,
        repository: &Repository,
        commit: Oid,
        parent_directory: &Path,
    ) -> Result<(), SignatureError> {
        let header = if commit.object_format() == ObjectFormat::Sha256 { "gpgsig-sha256" } else { "gpgsig" };
        let extracted = repository.lock().extract_signature(&commit, Some(header));
        let (signature, content) = extracted.map_err(|_| SignatureError::Unsigned)?;
        self.verify(&signature, &content, parent_directory)
    }

    fn verify(&self, signature: &[u8], content: &[u8], parent_directory: &Path) -> Result<(), SignatureError> {
        let is_ssh = signature.starts_with(b"-----BEGIN SSH SIGNATURE-----");
        let keys = if is_ssh { &self.ssh } else { &self.pgp }.as_ref().ok_or(SignatureError::UntrustedKey)?;
        let run_verifier = || {
            let directory = tempfile::tempdir_in(parent_directory)?;
            let keys = format!("{keys}\n");
            for (name, bytes) in [("keys", keys.as_bytes()), ("signature", signature), ("content", content)] {
                std::fs::write(directory.path().join(name), bytes)?;
            }
            if is_ssh { verify_ssh(directory.path()) } else { verify_pgp(directory.path()) }
        };
        let program = if is_ssh { "ssh-keygen" } else { "gpg" };
        match run_verifier() {
            Ok(true) => Ok(()),
            Ok(false) => Err(SignatureError::UntrustedKey),
            Err(error) => Err(SignatureError::VerifierFailed { program, message: error.to_string() }),
        }
    }
}

/// Runs `command_line` in `directory`, with the file `content` as its standard input.
fn run_command(directory: &Path, command_line: &str, extra_arguments: &[&str]) -> std::io::Result<Output> {
    let mut arguments = command_line.split(' ');
    let mut command = Command::new(arguments.next().unwrap_or_default());
    let content = Stdio::from(std::fs::File::open(directory.join("content"))?);
    command
        .args(arguments)
        .args(extra_arguments)
        .current_dir(directory)
        .env("GNUPGHOME", directory)
        .stdin(content)
        .output()
}

/// A key must be valid now, and not at the commit's date, which the signer chooses.
fn verify_ssh(directory: &Path) -> std::io::Result<bool> {
    let principals = run_command(directory, "ssh-keygen -Y find-principals -f keys -s signature", &[])?;
    for principal in String::from_utf8_lossy(&principals.stdout).lines() {
        if run_command(directory, "ssh-keygen -Y verify -n git -f keys -s signature -I", &[principal])?.status.success()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn verify_pgp(directory: &Path) -> std::io::Result<bool> {
    const GPG: &str = "gpg --batch --no-options --no-autostart --no-auto-key-retrieve --trust-model always";
    run_command(directory, GPG, &["--import", "keys"])?;
    let output = run_command(directory, GPG, &["--status-fd", "1", "--verify", "signature", "content"])?;
    // The exit status is 0 for an expired or revoked key too, but the line is then EXPKEYSIG or REVKEYSIG.
    let is_good = String::from_utf8_lossy(&output.stdout).lines().any(|line| line.starts_with("[GNUPG:] GOODSIG "));
    Ok(output.status.success() && is_good)
}
