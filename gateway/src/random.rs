//! Unguessable values, from the kernel. Keys come from the TLS library, whose generator is slow to start.

use crate::Error;

pub(crate) fn bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| Error::crypto("the system's random generator failed"))?;
    Ok(bytes)
}

/// Lower-case letters and digits, five bits to a character.
pub(crate) fn text(length: usize) -> Result<String, Error> {
    let mut text = String::new();
    while text.len() < length {
        text.extend(bytes::<32>()?.into_iter().filter_map(|byte| char::from_digit(u32::from(byte % 32), 32)));
    }
    text.truncate(length);
    Ok(text)
}
