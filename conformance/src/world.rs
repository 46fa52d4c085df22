//! What one test has to itself, and the settings that it gives a gateway.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Stdio},
    sync::OnceLock,
};

use crate::{
    isolate::binary,
    leak::SECRET,
    process::{Output, Process},
    resolver::{self, Resolver},
    tls::Authority,
    upstream::Upstream,
};

/// A test's mocks and its scratch folder, which holds:
///
/// - `work/`, the working folder, and `home/`, the home folder
/// - `etc/config.yaml`, `etc/grant.yaml` and `etc/upstream-ca.pem`
/// - `etc/system-roots.pem`, which stands in for this machine's roots
/// - `secrets/github`, with [`SECRET`]. No other folder may ever hold a real secret.
/// - `state/`, the state directory, and `logs/`
pub struct World {
    /// The server behind every name.
    pub upstream: Upstream,
    /// The gateway's DNS server.
    pub resolver: Resolver,
    folder: PathBuf,
    /// Once there is one, every ordinary user is in its user namespace, and so owns what the others make.
    user: OnceLock<Process>,
}

impl World {
    pub(crate) fn new(folder: PathBuf) -> Self {
        let world = Self { upstream: Upstream::start(), resolver: Resolver::start(), folder, user: OnceLock::new() };
        for name in ["work", "home", "logs", "tmp"] {
            fs::create_dir(world.path(name)).unwrap();
        }
        world.write("etc/upstream-ca.pem", world.upstream.ca_pem());
        world.write("etc/system-roots.pem", Authority::new("Stand-in system root").pem());
        world.write("secrets/github", SECRET);
        world
    }

    /// A path in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Writes a file in the scratch folder, by renaming a new one into place as editors do.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(name), self.path(&format!("{name}.draft")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// Runs `tollkeep` with these arguments, to its end.
    #[track_caller]
    pub fn tollkeep(&self, arguments: &[&str]) -> Output {
        Process::spawn(self.command(false).args(arguments)).wait()
    }

    /// The `tollkeep` command, in `work/`, with a bare environment, as an ordinary user or as root.
    pub fn command(&self, as_root: bool) -> Command {
        self.command_for("tollkeep", as_root)
    }

    pub(crate) fn command_for(&self, program: &str, as_root: bool) -> Command {
        match self.user.get() {
            _ if as_root => self.program_under(&[], program),
            Some(user) => self.program_under(&["join", &user.id().to_string()], program),
            None => self.program_under(&["unprivileged"], program),
        }
    }

    pub(crate) fn log_in(&self) {
        self.user.get_or_init(|| {
            let mut user = Process::spawn(self.program_under(&["unprivileged"], "testbed").arg("hold"));
            user.await_stdout("holding");
            user
        });
    }

    /// The same, as a user whom the kernel refuses user namespaces.
    pub fn command_without_namespaces(&self) -> Command {
        self.command_under(Some("unmapped"))
    }

    pub(crate) fn command_under(&self, testbed_mode: Option<&str>) -> Command {
        self.program_under(testbed_mode.as_slice(), "tollkeep")
    }

    fn program_under(&self, testbed_mode: &[&str], program: &str) -> Command {
        let mut command = Command::new(binary(if testbed_mode.is_empty() { program } else { "testbed" }));
        if !testbed_mode.is_empty() {
            command.args(testbed_mode).arg(binary(program));
        }
        command.current_dir(self.path("work")).stdin(Stdio::null()).env_clear();
        // A folder that cannot be searched would turn "not found" into "permission denied".
        let path = env::var_os("PATH").unwrap_or_default();
        command.env("PATH", env::join_paths(env::split_paths(&path).filter(|folder| folder.is_dir())).unwrap());
        command.env("HOME", self.path("home")).env("TMPDIR", self.path("tmp"));
        command.env("TOLLKEEP_STATE_DIR", self.path("state")).env("SSL_CERT_FILE", self.path("etc/system-roots.pem"));
        command
    }

    /// Fails if the upstream was dialled or the resolver asked.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        self.upstream.assert_untouched();
        self.resolver.assert_untouched();
    }

    /// Writes the grant and the configuration, which ends with `more`.
    pub(crate) fn write_setup(&self, setup: &Setup, more: &str) {
        let Setup { grant, secrets, network, limits, sections, .. } = setup;
        let resolver = resolver::ADDRESS;
        self.write("etc/grant.yaml", format!("version: 1\nname: task\n{grant}\n"));
        let network = format!("ca_files: [upstream-ca.pem], resolvers: ['{resolver}'], {network}");
        self.write(
            "etc/config.yaml",
            format!(
                "version: 1\nsecrets: {{{secrets}}}\nnetwork: {{{network}}}\nlimits: {{{limits}}}\n{sections}\n{more}\n"
            ),
        );
    }
}

/// A grant and the operator's settings. Each setting is the inside of a YAML map, in flow style.
#[derive(Debug, Clone)]
pub struct Setup {
    grant: String,
    secrets: String,
    network: String,
    limits: String,
    sections: String,
    pub(crate) sandboxes: Option<String>,
    /// Those beside the usual ones.
    pub(crate) more_sandboxes: String,
    pub(crate) env: Vec<(String, String)>,
}

/// A grant named `task` with these keys, which may be indented as a whole.
///
/// The settings start with one secret, `github`: [`SECRET`] from a file, as `$GH_TOKEN`, for `api.example.com` and
/// `h2.example.com`.
pub fn grant(keys: &str) -> Setup {
    let lines = || keys.lines().filter(|line| !line.trim().is_empty());
    let indent = lines().map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
    Setup {
        grant: lines().map(|line| &line[indent..]).collect::<Vec<_>>().join("\n"),
        secrets: String::new(),
        network: String::new(),
        limits: String::new(),
        sections: String::new(),
        sandboxes: None,
        more_sandboxes: String::new(),
        env: Vec::new(),
    }
    .github("")
}

impl From<&str> for Setup {
    fn from(keys: &str) -> Self {
        grant(keys)
    }
}

impl Setup {
    /// Gives the usual secret more keys, such as `plain_http: allow`.
    pub fn github(self, keys: &str) -> Self {
        let usual = "from: 'file:../secrets/github', env: GH_TOKEN, hosts: [api.example.com, h2.example.com]";
        self.secrets(&format!("github: {{{usual}, {keys}}}"))
    }

    /// Replaces the secrets.
    pub fn secrets(self, secrets: &str) -> Self {
        Self { secrets: one_line(secrets), ..self }
    }

    /// Sets the keys of `network`, other than the mocks' `ca_files` and `resolvers`.
    pub fn network(self, keys: &str) -> Self {
        Self { network: one_line(keys), ..self }
    }

    /// Sets the keys of `limits`.
    pub fn limits(self, keys: &str) -> Self {
        Self { limits: one_line(keys), ..self }
    }

    /// Sets the configuration's other sections, such as `ceiling: all.yaml`, one to a line.
    pub fn more(self, sections: &str) -> Self {
        Self { sections: sections.into(), ..self }
    }

    /// Replaces the sandboxes of `serve`.
    pub fn sandboxes(self, sandboxes: &str) -> Self {
        Self { sandboxes: Some(one_line(sandboxes)), ..self }
    }

    /// Adds a variable to the gateway's environment.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }
}

fn one_line(text: &str) -> String {
    text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}
