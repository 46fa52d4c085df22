//! What a guest needs before its clients can work. None of it is secret.

use std::{collections::BTreeMap, io};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A system's roots take about 200 KiB, and a login file at most 1 MiB.
const MAX_BYTES: u32 = 16 << 20;

/// A sandbox's trust and placeholders. On the wire it is a length of four bytes and that much JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Setup {
    /// The gateway's certificate, in DER.
    pub ca: Bytes,
    /// Those that take over from it, or that it has taken over from.
    #[serde(default)]
    pub other_cas: Vec<Bytes>,
    /// The roots that tunnelled hosts need, in DER.
    pub roots: Vec<Bytes>,
    /// Placeholders, and git's settings.
    pub variables: BTreeMap<String, String>,
    /// Copies of login files.
    pub logins: Vec<Login>,
}

/// A login file with placeholders for its tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Login {
    /// The name of its secret.
    pub secret: String,
    /// The file's name, without a folder.
    pub file: String,
    /// The variable that should name its folder.
    pub variable: Option<String>,
    /// What it holds.
    pub contents: Bytes,
}

/// Bytes, which JSON carries in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bytes(pub Vec<u8>);

impl Setup {
    /// The whole message.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        let length = bounded(json.len().try_into().unwrap_or(u32::MAX))?;
        Ok([&length.to_be_bytes(), json.as_slice()].concat())
    }

    /// Reads one message. Keys that it does not know are ignored.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut json = vec![0; bounded(stream.read_u32().await?)? as usize];
        stream.read_exact(&mut json).await?;
        Ok(serde_json::from_slice(&json)?)
    }
}

fn bounded(length: u32) -> io::Result<u32> {
    let too_long = || io::Error::new(io::ErrorKind::InvalidData, "the sandbox's set-up is larger than 16 MiB");
    Some(length).filter(|&length| length <= MAX_BYTES).ok_or_else(too_long)
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn version_1_is_read_and_a_huge_length_is_not() {
        let json = br#"{"ca": "Y2E=", "roots": ["cg=="], "variables": {"A": "b"}, "later": 1,
            "logins": [{"secret": "s", "file": "f.json", "variable": null, "contents": "e30="}]}"#;
        let message = [&(json.len() as u32).to_be_bytes(), &json[..]].concat();
        let setup = Setup::read(&mut message.as_slice()).await.unwrap();
        assert_eq!([&setup.ca.0[..], &setup.roots[0].0, &setup.logins[0].contents.0], [&b"ca"[..], b"r", b"{}"]);
        assert_eq!(Setup::read(&mut setup.to_bytes().unwrap().as_slice()).await.unwrap(), setup);
        let error = Setup::read(&mut &(MAX_BYTES + 1).to_be_bytes()[..]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
