//! The target that `FUZZ_TARGET` names, under libFuzzer. Its seeds are first written to `FUZZ_CORPUS`.

#![no_main]

use std::{env, sync::LazyLock};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use muster_fuzz::{Mutator, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::find_by_name(&env::var("FUZZ_TARGET").unwrap_or_default()));
static MUTATOR: LazyLock<Mutator> = LazyLock::new(|| Mutator::new(&(TARGET.seeds)()));

fn write_seeds() {
    let corpus = env::var("FUZZ_CORPUS").unwrap();
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
    }
}

fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});

fuzz_mutator!(|input: &mut [u8], length: usize, max_length: usize, seed: u32| {
    if seed.is_multiple_of(3) {
        return fuzzer_mutate(input, length, max_length);
    }
    let mutated = MUTATOR.mutate(&input[..length], seed.into());
    let length = mutated.len().min(max_length);
    input[..length].copy_from_slice(&mutated[..length]);
    length
});
