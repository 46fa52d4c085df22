//! The user's account and group, which only a directory service (SSSD, homed) may know.
//!
//! A static binary cannot load such a service's module, so what the C library does not find is asked of `getent`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{Group, User, getegid, geteuid};

/// Never from `PATH`, where an earlier sandbox may have left a program.
const GETENT: &str = "/usr/bin/getent";

/// The account's home folder, whatever `HOME` says.
pub(super) fn home() -> Option<PathBuf> {
    match User::from_uid(geteuid()) {
        Ok(Some(user)) => Some(user.dir),
        _ => getent("passwd", geteuid().as_raw())?.get(5).map(|home| PathBuf::from(OsStr::from_bytes(home))),
    }
}

/// The user's line for `/etc/passwd`, with no password.
pub(super) fn user_line() -> Option<String> {
    if let Ok(Some(User { name, uid, gid, gecos, dir, shell, .. })) = User::from_uid(geteuid()) {
        return Some(format!("{name}:x:{uid}:{gid}:{}:{}:{}", gecos.to_string_lossy(), dir.display(), shell.display()));
    }
    let fields = getent("passwd", geteuid().as_raw())?;
    let (name, rest) = (fields.first()?, fields.get(2..7)?.join(&b':'));
    Some(format!("{}:x:{}", String::from_utf8_lossy(name), String::from_utf8_lossy(&rest)))
}

/// The group's line for `/etc/group`, with no password or members.
pub(super) fn group_line() -> Option<String> {
    let gid = getegid();
    let name = match Group::from_gid(gid) {
        Ok(Some(group)) => group.name,
        _ => String::from_utf8_lossy(getent("group", gid.as_raw())?.first()?).into_owned(),
    };
    Some(format!("{name}:x:{gid}:"))
}

/// The fields of an entry. It gets none of the environment, which holds secrets.
fn getent(database: &str, id: u32) -> Option<Vec<Vec<u8>>> {
    let output = Command::new(GETENT).arg(database).arg(id.to_string()).env_clear().output().ok()?;
    let line = output.stdout.split(|&byte| byte == b'\n').next().filter(|_| output.status.success())?;
    Some(line.split(|&byte| byte == b':').map(<[u8]>::to_vec).collect())
}
