//! Keeps a statically linked glibc from loading the machine's name-service modules.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Limits this process's lookups to the services that glibc has built in, whatever `nsswitch.conf` says.
///
/// Any other is a shared library, which brings a second C library into a static program and can crash it. A static
/// program calls this before its first lookup or thread.
pub fn use_builtin_name_services() {
    for (database, services) in [(c"passwd", c"files"), (c"group", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both strings end in NUL and last as long as the process.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
