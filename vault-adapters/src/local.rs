//! The sources on the gateway's own machine: `env:` and `file:`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use zeroize::Zeroizing;

use crate::{FetchError, location::Material};

/// How soon a changed file takes effect.
const FILE_FRESH_FOR: Duration = Duration::from_secs(1);
/// Room for a JSON document around the secret.
const MAX_FILE_BYTES: u64 = 1024 * 1024;

pub(crate) fn read_variable(name: &str) -> Result<Material, FetchError> {
    Ok(Material::new(std::env::var_os(name).ok_or(FetchError::Unset)?.into_encoded_bytes().into(), None))
}

pub(crate) async fn read_file(path: PathBuf, pointer: Option<String>) -> Result<Material, FetchError> {
    let reading = tokio::task::spawn_blocking(move || contents(&path, pointer.as_deref()));
    let bytes = reading.await.map_err(|_| FetchError::Unreadable(io::ErrorKind::Interrupted))??;
    Ok(Material::new(bytes, Some(FILE_FRESH_FOR)))
}

fn contents(path: &Path, pointer: Option<&str>) -> Result<Zeroizing<Vec<u8>>, FetchError> {
    let unreadable = |error: io::Error| FetchError::Unreadable(error.kind());
    // Opening a pipe could block for ever.
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(FetchError::NotAFile);
    }
    let size = usize::try_from(metadata.len()).ok().filter(|_| metadata.len() <= MAX_FILE_BYTES);
    // Sized at once, so that growing leaves no copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(size.ok_or(FetchError::TooLong)? + 1));
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)).map_err(unreadable)?;

    let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
    let Some(pointer) = pointer else {
        return Ok(without_final_newline(text).to_vec().into());
    };
    let mut document: serde_json::Value = serde_json::from_slice(text).map_err(|_| FetchError::NoSuchString)?;
    match document.pointer_mut(pointer).map(serde_json::Value::take) {
        Some(serde_json::Value::String(secret)) => Ok(secret.into_bytes().into()),
        _ => Err(FetchError::NoSuchString),
    }
}

pub(crate) fn without_final_newline(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r\n").or_else(|| text.strip_suffix(b"\n")).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_as_people_save_them() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        for (content, pointer, expected) in [
            ("token-1234", None, Ok("token-1234")),
            ("token-1234\n", None, Ok("token-1234")),
            ("\u{feff}token-1234\r\n", None, Ok("token-1234")),
            ("token-1234\n\n", None, Err(FetchError::ControlCharacter)),
            ("", None, Err(FetchError::TooShort)),
            (r#"{"a": {"b": "token-1234"}}"#, Some("/a/b"), Ok("token-1234")),
            (r#"{"a": {"b": 12345678901}}"#, Some("/a/b"), Err(FetchError::NoSuchString)),
            ("token-1234", Some("/a"), Err(FetchError::NoSuchString)),
        ] {
            fs::write(&path, content).unwrap();
            let read = contents(&path, pointer)
                .and_then(|bytes| crate::Value::new(&bytes))
                .map(|value| value.bytes().to_vec());
            assert_eq!(read, expected.map(|text| text.as_bytes().to_vec()), "{content:?}");
        }
        assert_eq!(contents(folder.path(), None).unwrap_err(), FetchError::NotAFile);
        let absent = contents(&folder.path().join("absent"), None).unwrap_err();
        assert_eq!(absent, FetchError::Unreadable(io::ErrorKind::NotFound));
    }
}
