//! `tollkeep completions` and `tollkeep man`: the command line, described for shells and for man.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that will read the script
    #[arg(value_enum)]
    shell: Shell,
}

#[derive(clap::Args)]
pub(crate) struct ManArgs {
    /// Where the pages go, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn completions(args: &CompletionsArgs, mut command: clap::Command) -> ExitCode {
    // The generator panics if it cannot write, so it gets no pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "tollkeep", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: cannot write the script: {error}");
            ExitCode::from(2)
        }
        _ => ExitCode::SUCCESS,
    }
}

pub(crate) fn man(args: &ManArgs, command: clap::Command) -> ExitCode {
    let ManArgs { folder } = args;
    match fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot write the pages to {folder:?}: {error}. Name a folder that you can write to.");
            ExitCode::from(2)
        }
    }
}
