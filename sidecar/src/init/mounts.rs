//! Carries out a [`View`] in the sandbox's mount namespace.
//!
//! Nothing is ever created on the host's file systems: a missing mount point is made only in a tmpfs of our own.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::devices::Terminals;
use crate::error::Step;
use crate::view::{Change, View};

/// The staging tmpfs is mounted here, and then buried under the sandbox's own `/dev`.
const STAGE: &str = "/dev";
const UNREADABLE: &str = "unreadable";
const NONE: Option<&str> = None;
/// `F_NOTIFY` with `DN_CREATE | DN_MULTISHOT`: SIGIO whenever a name appears in a folder, by a rename too. Closing an
/// inotify instance would add tens of milliseconds to every run.
const NOTIFY: (libc::c_int, libc::c_ulong) = (1026, 0x8000_0004);

/// Keeps our mounts from the host, while the host's automounts still arrive. It is the first use of a capability.
pub(super) fn detach_from_host() -> io::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).step("using the new namespaces")
}

pub(super) fn mount_proc() -> io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, NONE).step("mounting /proc")
}

pub(super) fn apply(view: &View, files: Vec<Vec<u8>>) -> io::Result<Masks> {
    // Whatever comes from the host is opened before anything is covered.
    let source = |path: &Path| Handle::open(path).step(format_args!("opening {path:?}"));
    let needs_source = |change: &Change| matches!(change, Change::Keep | Change::Shadow);
    let sources = view.changes.iter().map(|(path, change)| needs_source(change).then(|| source(path)).transpose());
    let sources = sources.collect::<io::Result<Vec<_>>>()?;
    let pinned = view.pinned.iter().map(|path| source(path)).collect::<io::Result<Vec<_>>>()?;
    let terminals = Terminals::find();

    let stage = stage(files, pinned).step("preparing masks")?;
    let mut builder = Builder {
        view,
        own: HashSet::new(),
        masks: Masks { stage, single: Vec::new(), _watched: Vec::new(), _held: None },
    };
    for ((path, change), source) in view.changes.iter().zip(sources) {
        builder.change(path, change, source).step(format_args!("mounting on {path:?}"))?;
    }
    let Builder { mut masks, .. } = builder;
    masks._held = terminals.mount().step("mounting /dev/pts")?;
    // A file made in a shadow would be lost without a word, so none can be made.
    for (path, _) in view.changes.iter().filter(|(_, change)| *change == Change::Shadow) {
        set_read_only(path, 0).step(format_args!("sealing {path:?}"))?;
    }
    for path in &view.read_only {
        masks.add(path, None).step(format_args!("making {path:?} read-only"))?;
    }
    masks.watch();
    masks.renew()?;
    Ok(masks)
}

/// Makes a read-only tmpfs that holds the files to be mounted elsewhere, and the pins.
///
/// The kernel refuses to rename or remove whatever is a mount point anywhere in the caller's namespace. So a pin is a
/// second mount of the thing, out of sight, with something mounted on it. Mounting it on itself would do too, but then
/// renames and hard links could not cross it.
fn stage(files: Vec<Vec<u8>>, pinned: Vec<Handle>) -> io::Result<Handle> {
    let stage = Path::new(STAGE);
    mount_tmpfs(stage, 0o700)?;
    let write = |name: &str, contents: &[u8], mode| {
        fs::write(stage.join(name), contents)?;
        fs::set_permissions(stage.join(name), Permissions::from_mode(mode))
    };
    write(UNREADABLE, b"", 0)?;
    files.iter().enumerate().try_for_each(|(index, contents)| write(&index.to_string(), contents, 0o644))?;
    fs::create_dir(stage.join("empty"))?;
    for (index, pin) in pinned.iter().enumerate() {
        let (slot, folder) = (stage.join(format!("pin-{index}")), pin.0.metadata()?.is_dir());
        if folder { fs::create_dir(&slot) } else { fs::write(&slot, "") }?;
        bind(&pin.path(), &slot)?;
        bind(&stage.join(if folder { "empty" } else { UNREADABLE }), &slot)?;
    }
    set_read_only(stage, 0)?;
    Handle::open(stage)
}

struct Builder<'a> {
    view: &'a View,
    /// The device numbers of the tmpfs mounts that we made.
    own: HashSet<u64>,
    masks: Masks,
}

impl Builder<'_> {
    fn change(&mut self, path: &Path, change: &Change, source: Option<Handle>) -> io::Result<()> {
        match (change, source) {
            (Change::Empty { mode }, _) => self.cover(path, *mode),
            (Change::Shadow, Some(source)) => self.shadow(path, &source),
            (Change::Keep, Some(source)) => self.keep(path, &source),
            (Change::Shadow | Change::Keep, None) => Err(io::ErrorKind::NotFound.into()),
            (Change::Link(target), _) => self.create(path, |path| symlink(&**target, path)),
            (Change::File(index), _) => self.mask(path, index.to_string()),
            (Change::Unreadable, _) => self.mask(path, UNREADABLE.to_owned()),
        }
    }

    fn cover(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        self.create(path, |path| fs::create_dir(path))?;
        mount_tmpfs(path, mode)?;
        self.own.insert(fs::metadata(path)?.dev());
        Ok(())
    }

    fn shadow(&mut self, path: &Path, source: &Handle) -> io::Result<()> {
        self.cover(path, source.0.metadata()?.mode() & 0o777 | 0o700)?;
        for entry in fs::read_dir(source.path())? {
            let entry = entry?;
            let target = path.join(entry.file_name());
            // A mask on top of the real file would fall off when the host replaced that, and show the old contents.
            if matches!(self.view.change(&target), Some(Change::Unreadable | Change::File(_))) {
                continue;
            }
            let copied = match entry.file_type()?.is_symlink() {
                true => fs::read_link(entry.path()).and_then(|link| symlink(link, &target)),
                false => Handle::open(&entry.path()).and_then(|entry| self.keep(&target, &entry)),
            };
            unless_gone(copied)?;
        }
        Ok(())
    }

    fn keep(&self, path: &Path, source: &Handle) -> io::Result<()> {
        let folder = source.0.metadata()?.is_dir();
        self.create(path, |path| if folder { fs::create_dir(path) } else { fs::write(path, "") })?;
        bind(&source.path(), path)
    }

    fn mask(&mut self, path: &Path, staged: String) -> io::Result<()> {
        unless_gone(self.create(path, |path| fs::write(path, "")))?;
        self.masks.add(path, Some(staged))
    }

    /// Makes `path` and its parents if it is missing, provided that it falls in a tmpfs of ours.
    fn create(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let nearest = path.ancestors().find_map(|path| Some((path, path.symlink_metadata().ok()?)));
        match (nearest, path.parent()) {
            (Some((found, _)), _) if found == path => Ok(()),
            (Some((_, metadata)), Some(parent)) if self.own.contains(&metadata.dev()) => {
                fs::create_dir_all(parent)?;
                make(path)
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// The mounts on single files, which fall off when the host replaces the file, and are then put back.
pub(super) struct Masks {
    stage: Handle,
    /// Each path, with the staged file that covers it, or `None` if it is only read-only.
    single: Vec<(PathBuf, Option<String>)>,
    _watched: Vec<File>,
    /// Keeps the terminal's name taken.
    _held: Option<File>,
}

impl Masks {
    pub(super) fn renew(&self) -> io::Result<()> {
        for (path, staged) in &self.single {
            self.ensure(path, staged.as_deref()).step(format_args!("protecting {path:?} again"))?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, staged: Option<String>) -> io::Result<()> {
        self.ensure(path, staged.as_deref())?;
        self.single.push((path.to_owned(), staged));
        Ok(())
    }

    fn ensure(&self, path: &Path, staged: Option<&str>) -> io::Result<()> {
        unless_gone(Handle::open(path).and_then(|target| {
            let metadata = target.0.metadata()?;
            match staged {
                Some(_) if metadata.is_dir() || metadata.dev() == self.stage.0.metadata()?.dev() => Ok(()),
                Some(staged) => bind(&self.stage.path().join(staged), path),
                None if !metadata.is_dir() && fstatvfs(&target.0)?.flags().contains(FsFlags::ST_RDONLY) => Ok(()),
                None if metadata.is_dir() && self.single.iter().any(|(done, _)| done == path) => Ok(()),
                None => bind(&target.path(), path).and_then(|()| set_read_only(path, libc::AT_RECURSIVE)),
            }
        }))
    }

    /// Asks for SIGIO when one of the files may have been replaced. Not every kernel and file system can tell.
    fn watch(&mut self) {
        let folders: HashSet<_> = self.single.iter().filter_map(|(path, _)| path.parent()).collect();
        self._watched = folders.into_iter().filter_map(|folder| File::open(folder).ok()).collect();
        for folder in &self._watched {
            // SAFETY: this command takes an integer.
            unsafe { libc::fcntl(folder.as_raw_fd(), NOTIFY.0, NOTIFY.1) };
        }
    }
}

/// A place in the file system that stays within reach after it is covered. A symbolic link is not followed.
pub(super) struct Handle(File);

impl Handle {
    pub(super) fn open(path: &Path) -> io::Result<Handle> {
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).map(Handle)
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// Mounts `source` on `target` itself, even if that is a symbolic link.
pub(super) fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), &Handle::open(target)?.path(), NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

fn mount_tmpfs(path: &Path, mode: u32) -> io::Result<()> {
    let options = format!("mode={mode:o}");
    Ok(mount(Some("tollkeep"), path, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options.as_str()))?)
}

fn set_read_only(path: &Path, flags: libc::c_int) -> io::Result<()> {
    // `mount_attr`: the flags to set, those to clear, the propagation and a user namespace.
    let change: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let flags = flags | libc::AT_SYMLINK_NOFOLLOW;
    // SAFETY: the path ends with NUL, and the pointer and size are those of a live array.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            change.as_ptr(),
            size_of_val(&change),
        )
    })?;
    Ok(Errno::result(result).map(drop)?)
}

/// What the host has removed in the meantime needs no mount.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
