//! Messages and files as release 0.1.0 wrote them, and the rejection of newer ones.

#[path = "../shared/formats.rs"]
mod stored;

use muster_object::ObjectKey;
use muster_protocol::{
    agent::{
        bundle::{Bundle, BundleUpdate, FetchRequest},
        join,
        join::Token,
        report,
        report::Report,
        signing::KeyRotation,
    },
    api,
    api::{Page, dns, live},
    wire,
};
use serde_json::{Value, json};
use stored::parse_losslessly;

use crate::support::*;

fn read_text(name: &str) -> String {
    std::fs::read_to_string(stored::get_path(&format!("v1/{name}"))).unwrap()
}

fn read_message<T: serde::Serialize + serde::de::DeserializeOwned>(name: &str) -> T {
    parse_losslessly(read_text(&format!("messages/{name}.json")).as_bytes())
}

#[test]
fn every_message_is_read_losslessly() {
    macro_rules! read {
        ($($name:literal: $type:ty),* $(,)?) => { [$({ read_message::<$type>($name); $name }),*] };
    }
    let mut read = read!(
        "join": join::JoinRequest, "join-reply": join::JoinResponse, "renew": join::RenewRequest, "renew-reply": join::RenewResponse,
        "fetch": FetchRequest, "update-whole": BundleUpdate, "update-difference": BundleUpdate,
        "report": Report, "report-reply": report::ReportResponse, "problem": wire::ErrorResponse,
        "status": api::Status, "progress": api::CommitProgress, "drift": Page<api::Drift>, "history": Page<api::HistoryEvent>,
        "approvals": Page<api::Approval>, "adjustments": Vec<live::Adjustments>, "dns": Vec<dns::RecordSet>,
        "approve": api::ApproveRequest, "pause": api::NewPause, "revert": api::Target,
        "drain": live::DrainRequest, "drain-progress": live::DrainProgress,
        "whoami": api::Identity, "sign-in-link": api::SignInLink, "tokens": Vec<api::NamedToken>,
        "token": api::NewToken, "token-reply": api::TokenSecret, "revoke-token": api::TokenName,
        "join-token": api::NewJoinToken, "join-token-reply": api::JoinToken,
        "keys": api::KeyStatus, "enrolment": api::Enrollment, "unjoin": api::ClusterRequest,
    )
    .map(|name| format!("{name}.json"));
    let mut files =
        Vec::from_iter(stored::get_path("v1/messages").read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    read.sort();
    files.sort();
    assert_eq!(files, read.each_ref().map(String::as_str));
}

#[test]
fn signatures_and_digests_verify() {
    let token: Token = read_text("join.token").parse().unwrap();
    assert_eq!((token.cluster.as_str(), token.to_string() + "\n"), ("edge", read_text("join.token")));
    let accept = |current, name| Bundle::accept(current, read_message(name), "edge", &token.trust.key).unwrap();
    let first = accept(None, "update-whole");
    assert_eq!(first.build_next_fetch().current_header, read_message::<FetchRequest>("fetch").current_header);
    let second = accept(Some(&first), "update-difference");
    assert_eq!((first.items.item_count(), second.items.item_count()), (7, 5));
    let service = second.items.get(&ObjectKey::new("", "Service", "formats", "web")).unwrap();
    assert_eq!(service.parse_object().unwrap()["spec"]["ports"], json!([{"port": 8080}]));
    assert_eq!(Vec::from_iter(&second.attachments.directives.approved_holds), ["0123456789ab"]);
    let sent: Value = stored::read_json("v1/messages/update-difference.json");
    stored::assert_preserved(&sent["attachments"], &second.attachments);
    for item in first.items.list_all() {
        stored::assert_preserved(&json!(item)["handling"], &item.parse_sync_options().unwrap());
    }
    let renewed: join::RenewResponse = read_message("renew-reply");
    assert_eq!(KeyRotation::verify(&renewed.key_rotation, &token.trust.key, "once").unwrap(), token.trust);
}

#[test]
fn a_newer_file_is_rejected_by_name_and_not_modified() {
    let newer = read_text("join.token").replace("muster1.", "muster2.").parse::<Token>().err().unwrap();
    assert_contains(newer, "format version 2, which needs a newer muster");

    const NEWER: &str = r#"{"version": 2}"#;
    let hub = "hub --repo . --state state --listen 127.0.0.1:0";
    for (file, command) in [
        ("state/admin.yaml", "status --config state/admin.yaml"),
        ("state/admin.yaml", hub),
        ("state/admin.yaml", &format!("{hub} --keys-file state/keys.json")),
        ("state/keys.json", hub),
        ("state/keys.json", "keys rotate --state state"),
        ("state/keys.json", "backup new.json --state state"),
        ("state/keys.json", "restore state/backup.json --state state --replace"),
        ("state/backup.json", "restore state/backup.json --state state --replace"),
    ] {
        let checkout = Checkout::from_files(&[format_fleet()]);
        checkout.commit();
        for name in ["admin.yaml", "keys.json", "backup.json"] {
            checkout.write(&format!("state/{name}"), read_text(name));
        }
        checkout.write(file, NEWER);
        let output = checkout.run(command);
        assert!(
            output.exit_code == 2 && output.stderr.contains("version 2, which needs a newer muster"),
            "{command}: {}",
            output.stderr
        );
        assert_eq!(std::fs::read_to_string(checkout.path().join(file)).unwrap(), NEWER, "{command}");
    }
}
