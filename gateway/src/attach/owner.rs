//! The owner of a socket's file, as configurations and the admin API write it.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Who owns a socket's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The user's number.
    pub uid: u32,
    /// The group's number. Without one, the group is the gateway's.
    pub gid: Option<u32>,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.uid, self.gid.map(|gid| format!(":{gid}")).unwrap_or_default())
    }
}

impl FromStr for Owner {
    type Err = &'static str;

    /// Reads `UID` or `UID:GID`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // To `chown`, the highest number means "no change".
        let number =
            |text: &str| text.parse().ok().filter(|&id| id != u32::MAX).ok_or("an owner is UID or UID:GID, in numbers");
        let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
        Ok(Self { uid: number(uid)?, gid: gid.map(number).transpose()? })
    }
}
