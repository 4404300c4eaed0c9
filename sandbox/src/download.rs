//! Downloads a program from its upstream release, and verifies the published SHA-256.

use std::{error::Error, fs, io::Write, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use indicatif::{HumanBytes, ProgressBar};
use sha2::{Digest, Sha256};

/// The location of a release. Each field may contain `{name}`, `{version}`, `{os}` and `{arch}`.
#[derive(Clone, Copy, Debug)]
pub struct Download<'a> {
    /// The URL of the program or its archive.
    pub url: &'a str,
    /// The URL of a bare digest, or of the output of `sha256sum`.
    pub checksums: &'a str,
    /// The program's path inside a `.tar.gz`; `None` when the download is the program.
    pub member: Option<&'a str>,
}

impl Download<'_> {
    /// Downloads and verifies the program, and atomically creates `target`.
    pub async fn fetch(self, name: &str, version: &str, target: &Path, progress: &ProgressBar) -> Result<(), String> {
        let os = std::env::consts::OS.replace("macos", "darwin");
        let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let expand = |text: &str| {
            text.replace("{name}", name).replace("{version}", version).replace("{os}", &os).replace("{arch}", &arch)
        };
        let url = expand(self.url);
        let checksums = expand(self.checksums);
        let member = self.member.map(expand);
        let expanded = Download { url: &url, checksums: &checksums, member: member.as_deref() };
        expanded.save(target, progress).await.map_err(|error| format!("{url}: {error}"))
    }

    async fn save(self, target: &Path, progress: &ProgressBar) -> Result<(), Box<dyn Error + Send + Sync>> {
        crate::install_tls_provider();
        let timeout = Duration::from_secs(30);
        let http = reqwest::Client::builder().connect_timeout(timeout).read_timeout(timeout).build()?;
        let checksum_list = http.get(self.checksums).send().await?.error_for_status()?.text().await?;
        let file_name = self.url.rsplit('/').next().unwrap_or_default();
        let expected = find_checksum(file_name, &checksum_list).ok_or("the release lists no checksum for this file")?;

        let directory = target.parent().ok_or("the target path has no parent directory")?;
        fs::create_dir_all(directory)?;
        let temporary_directory = tempfile::tempdir_in(directory)?;
        let mut program = temporary_directory.path().join("download");
        let mut file = fs::File::create(&program)?;
        let mut digest = Sha256::new();
        let mut size = 0;
        let mut response = http.get(self.url).send().await?.error_for_status()?;
        while let Some(chunk) = response.chunk().await? {
            digest.update(&chunk);
            file.write_all(&chunk)?;
            size += chunk.len() as u64;
            progress.set_message(HumanBytes(size).to_string());
        }
        drop(file);
        let actual = hex::encode(digest.finalize());
        if !actual.eq_ignore_ascii_case(expected) {
            return Err(format!("its SHA-256 is {actual}, but the release lists {expected}").into());
        }
        if let Some(member) = self.member {
            let mut tar = tokio::process::Command::new("tar");
            let output =
                tar.args(["-xzf", "download", member]).current_dir(temporary_directory.path()).output().await?;
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr).into());
            }
            program = temporary_directory.path().join(member);
        }
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
        Ok(fs::rename(program, target)?)
    }
}

fn find_checksum<'a>(file_name: &str, checksum_list: &'a str) -> Option<&'a str> {
    checksum_list.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        let digest = fields.next()?;
        fields.next().is_none_or(|name| name.trim_start_matches('*') == file_name).then_some(digest)
    })
}

#[cfg(test)]
mod tests {
    use axum::{Router, routing::get};

    use super::*;

    async fn fetch(body: Vec<u8>, checksum_list: String, member: Option<&str>, target: &Path) -> Result<(), String> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/1.0/tool", get(async || body)).route("/sums", get(async || checksum_list));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let download = Download { url: &format!("{base}/{{version}}/{{name}}"), checksums: &(base + "/sums"), member };
        download.fetch("tool", "1.0", target, &ProgressBar::hidden()).await
    }

    #[tokio::test]
    async fn a_program_is_kept_only_when_its_checksum_matches() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("tool");
        let sum = hex::encode(Sha256::digest("program"));
        let error = fetch(b"damaged".into(), sum.clone(), None, &target).await.unwrap_err();
        assert!(error.contains(&format!("release lists {sum}")), "{error}");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);

        fetch(b"program".into(), sum, None, &target).await.unwrap();
        assert_eq!(fs::read(&target).unwrap(), b"program");
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o755);
    }

    #[tokio::test]
    async fn a_program_is_extracted_from_its_archive() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("tool-1.0"), "program").unwrap();
        let mut tar = std::process::Command::new("tar");
        let archive = tar.args(["-czf", "-", "tool-1.0"]).current_dir(directory.path()).output().unwrap().stdout;
        let checksum_list = format!("00  other\n{}  tool\n", hex::encode(Sha256::digest(&archive)));
        let target = directory.path().join("bin/tool");
        fetch(archive, checksum_list, Some("tool-{version}"), &target).await.unwrap();
        assert_eq!(fs::read(target).unwrap(), b"program");
    }
}
