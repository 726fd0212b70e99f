//! The bytes that tests send: each is its offset modulo a prime, so a misplaced block shows.

use anyhow::{Result, ensure};

const PERIOD: usize = 251;
/// No byte of the pattern.
pub const BLANK: u8 = 0xff;

pub fn fill(bytes: &mut [u8]) {
    let period: [u8; PERIOD] = std::array::from_fn(|offset| offset as u8);
    bytes.chunks_mut(PERIOD).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
}

pub fn check(bytes: &[u8]) -> Result<()> {
    let (first, rest) = bytes.split_at(bytes.len().min(PERIOD));
    let intact = first.iter().zip(0..).all(|(&byte, offset)| byte == offset);
    ensure!(intact && bytes.starts_with(rest), "wrong result: the payload changed on its way");
    Ok(())
}

#[test]
fn any_changed_byte_fails_the_check() {
    let mut bytes = [0; 3 * PERIOD + 7];
    fill(&mut bytes);
    check(&bytes).unwrap();
    for offset in 0..bytes.len() {
        let mut changed = bytes;
        changed[offset] ^= 1;
        assert!(check(&changed).is_err(), "{offset}");
    }
}
