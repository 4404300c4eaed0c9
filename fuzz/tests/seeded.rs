//! Every target on its seeds, on inputs that once failed, and on the same few mutations each time.

use muster_fuzz::{Mutator, Target, sops};
use serde_json::json;

fn run(name: &str, rounds: u64) {
    let target = Target::find_by_name(name);
    let seeds = (target.seeds)();
    let check = |input: &[u8]| {
        let result = std::panic::catch_unwind(|| (target.check)(input));
        result.unwrap_or_else(|_| panic!("{name} fails on:\n{}", String::from_utf8_lossy(input)))
    };
    for seed in &seeds {
        assert!(check(seed), "{name} rejects a seed:\n{}", String::from_utf8_lossy(seed));
    }
    let found = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/found")).unwrap().map(Result::unwrap);
    for file in found.filter(|file| file.file_name().to_string_lossy().starts_with(name)) {
        check(&std::fs::read(file.path()).unwrap());
    }
    let mutator = Mutator::new(&seeds);
    let accepted = (0..rounds).zip(seeds.iter().cycle()).filter(|(round, seed)| check(&mutator.mutate(seed, *round)));
    let accepted = accepted.count() as u64;
    assert!((rounds / 100..rounds).contains(&accepted), "{name} accepts {accepted} of {rounds}");
}

macro_rules! targets {
    ($($name:ident $rounds:literal),*) => {$(
        #[test]
        fn $name() {
            run(stringify!($name), $rounds);
        }
    )*};
}

targets!(yaml 200, plan 200, sops 200, quantity 5000, image 5000, expression 300, variables 3000, go_template 3000, token 500, bundle 300, report 500);

#[test]
fn files_from_sops_decrypt_to_their_plaintext() {
    let plaintext = json!({"password": "swordfish", "empty": "", "on": "two\nlines é\n", "a.b_c-d": "1e3"});
    for seed in sops::list_seeds() {
        let saved_on_windows = format!("\u{feff}{}", String::from_utf8_lossy(&seed).replace('\n', "\r\n"));
        for file in [seed, saved_on_windows.into_bytes()] {
            let secrets = sops::decrypt_secrets(&file).unwrap();
            assert!(!secrets.is_empty());
            for secret in secrets {
                assert_eq!((&secret["stringData"], &secret["data"]), (&plaintext, &json!({"pin": "MTIzNA=="})));
            }
        }
    }
}
