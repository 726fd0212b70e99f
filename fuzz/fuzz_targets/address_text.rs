//! Any text or bytes are refused, or are an address that survives being written out again.
#![no_main]

use prepost::Address;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let from_text = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
    if let Some(address) = from_text.or(Address::from_bytes(bytes).ok()) {
        assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        assert_eq!(Address::from_bytes(address.as_bytes()).unwrap(), address);
    }
});
