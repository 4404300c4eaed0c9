//! A seeded random number generator, whose sequence is the same on every platform.

use muster_object::Digest;

pub struct Rng(Digest);

impl Rng {
    pub fn new(seed: u32) -> Self {
        Self(Digest::hash_bytes(seed.to_string()))
    }

    /// Returns a number in `0..bound`.
    pub fn next_below(&mut self, bound: usize) -> usize {
        self.0 = Digest::hash_bytes(self.0);
        usize::from(u16::from_le_bytes([self.0.0[0], self.0.0[1]])) % bound
    }

    /// Returns one of `choices`, with a probability proportional to its weight.
    pub fn choose_weighted<T: Copy>(&mut self, choices: impl IntoIterator<Item = (T, usize)>) -> T {
        let repeated_choices: Vec<_> = choices.into_iter().flat_map(|(choice, weight)| vec![choice; weight]).collect();
        repeated_choices[self.next_below(repeated_choices.len())]
    }
}
