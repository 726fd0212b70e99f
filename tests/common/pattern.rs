//! Data in which a wrong, missing or misplaced byte shows.

const GUARD: usize = 64;
const UNTOUCHED: u8 = 0xa5;

fn word(seed: u64, index: usize) -> [u8; 8] {
    let mixed = (seed.rotate_left(32) ^ !(index as u64)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).to_le_bytes()
}

/// `len` bytes that depend on `seed` and on their position. A shorter pattern begins a longer one.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill_pattern(seed, &mut bytes);
    bytes
}

/// Overwrites `bytes` with the [`pattern`] of `seed`.
pub fn fill_pattern(seed: u64, bytes: &mut [u8]) {
    let (words, rest) = bytes.as_chunks_mut();
    for (index, bytes) in words.iter_mut().enumerate() {
        *bytes = word(seed, index);
    }
    rest.copy_from_slice(&word(seed, words.len())[..rest.len()]);
}

/// Fails, naming the first wrong word, unless `bytes` is the [`pattern`] of `seed`.
#[track_caller]
pub fn assert_pattern(seed: u64, bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let wrong = words.iter().enumerate().position(|(index, bytes)| *bytes != word(seed, index));
    let wrong_end = !word(seed, words.len()).starts_with(rest);
    if let Some(index) = wrong.or(wrong_end.then_some(words.len())) {
        panic!("pattern {seed} is wrong from offset {} of {} bytes", 8 * index, bytes.len());
    }
}

/// A buffer between two runs of guard bytes. It starts out full of them too.
pub struct Guarded(Vec<u8>);

impl Guarded {
    /// A buffer of `len` bytes.
    pub fn new(len: usize) -> Self {
        Self(vec![UNTOUCHED; len + 2 * GUARD])
    }

    /// The buffer, without the guards.
    pub fn bytes(&mut self) -> &mut [u8] {
        let end = self.0.len() - GUARD;
        &mut self.0[GUARD..end]
    }

    /// Fails unless the buffer begins with `len` bytes of the pattern and all else is untouched.
    #[track_caller]
    pub fn assert_holds(&self, seed: u64, len: usize) {
        let (before, rest) = self.0.split_at(GUARD);
        let (written, after) = rest.split_at(len);
        assert_pattern(seed, written);
        let untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == UNTOUCHED);
        assert!(untouched(before), "bytes before the buffer were overwritten");
        assert!(untouched(after), "bytes after the first {len} were overwritten");
    }
}
