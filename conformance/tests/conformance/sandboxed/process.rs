//! The command as a process: its privileges, what it inherits, its signals and its end.

use std::{
    collections::HashSet,
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tollkeep_conformance::{Process, SECRET, eventually, grant, isolated};

use super::{GRANT, build_probe, by_user_and_root, live_processes, paused, refused, wrapped};

#[test]
fn the_command_keeps_its_user_and_has_no_capability() {
    isolated(|world| {
        for (run, user) in by_user_and_root(world).iter().zip([1000, 0]) {
            let mut output = run.shell("cat /proc/self/status").exits(0).says("NoNewPrivs:\t1");
            for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
                output = output.says(&format!("Cap{set}:\t0000000000000000"));
            }
            output.says(&format!("Uid:\t{user}\t{user}\t")).says(&format!("Gid:\t{user}\t{user}\t"));
        }
    });
}

#[test]
fn i9_no_process_or_variable_gives_the_secret_away() {
    isolated(|world| {
        let setup = || grant(GRANT).secrets("github: {from: 'env:REAL', env: GH_TOKEN, hosts: [api.example.com]}");
        for run in [world.run(setup()), world.run(setup()).by_root()] {
            let script = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; echo; cat /proc/[0-9]*/comm > names";
            run.env("REAL", SECRET).env("COPY", SECRET).env("OTHER", "kept").shell(script).says("OTHER=kept");
            assert_eq!(fs::read_to_string(world.path("work/names")).unwrap(), "sandbox-init\nsh\n");
        }
    });
}

#[test]
fn d13_i9_init_and_the_kernels_side_doors_are_shut() {
    isolated(|world| {
        build_probe(world);
        let expected = [
            refused("trace init", Errno::EPERM),
            refused("take a descriptor of init", Errno::EPERM),
            refused("io_uring", Errno::ENOSYS),
            refused("keyring", Errno::ENOSYS),
            refused("packet socket", Errno::EAFNOSUPPORT),
            refused("raw socket", Errno::EPERM),
            "netlink socket: ok\n".into(),
        ];
        for run in by_user_and_root(world) {
            let script =
                "kill -KILL 1; kill -STOP 1; readlink /proc/1/fd/0; (: < /proc/1/mem) && echo opened; ./probe kernel";
            assert_eq!(run.shell(script).exits(0).stdout, expected.concat());
        }
    });
}

#[test]
fn the_command_inherits_limits_and_ignored_signals_but_no_descriptor() {
    isolated(|world| {
        // The signals above 28 include two that the C library keeps for itself.
        let report = "ulimit -Sn; ulimit -Sc; umask; grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -c18-";
        let from_shell = |command: &Command| {
            let prepare =
                "ulimit -Sn 300; ulimit -Sc $(ulimit -Hc); umask 027; trap '' HUP QUIT; exec \"$@\" 7< / 8> /dev/null";
            Process::spawn(&mut wrapped(world, &["sh", "-c", prepare, "sh"], command)).wait().exits(0).stdout
        };
        let run = world.run(GRANT).by_root();
        assert_eq!(
            from_shell(&run.command(&["sh", "-c", report])),
            from_shell(Command::new("sh").args(["-c", report]))
        );
        assert_eq!(from_shell(&run.command(&["sh", "-c", "ls /proc/$$/fd; true"])), "0\n1\n2\n");
    });
}

#[test]
fn run_ends_as_its_command_ends() {
    isolated(|world| {
        let run = world.run(GRANT);
        for code in [0, 1, 42, 255] {
            run.shell(&format!("exit {code}")).exits(code);
        }
        for signal in [libc::SIGINT, libc::SIGKILL, libc::SIGPIPE, libc::SIGTERM, libc::SIGRTMIN() + 3] {
            assert_eq!(run.shell(&format!("kill -{signal} $$; sleep 5")).status.signal(), Some(signal));
        }
        world.write("work/text", "not a program");
        for (program, code) in [("no-such-program", 127), ("./text", 126)] {
            assert_eq!(Process::spawn(&mut run.command(&[program])).wait().exits(code).says(program).stdout, "");
        }
    });
}

#[test]
fn arguments_and_standard_streams_pass_unchanged() {
    isolated(|world| {
        let input = fs::File::open(world.write("work/input", "from the host\n")).unwrap();
        let mut command =
            world.run(GRANT).command(&["sh", "-c", "cat; printf '[%s]' \"$@\" >&2", "sh", "", "a b", "--"]);
        let output = Process::spawn(command.stdin(input)).wait().exits(0);
        assert_eq!((&*output.stdout, &*output.stderr), ("from the host\n", "[][a b][--]\n"));
    });
}

#[test]
fn no_child_outlives_the_run() {
    isolated(|world| {
        let mut process =
            paused(&world.run(GRANT), "(trap '' TERM HUP; sleep 100 > /dev/null 2>&1 &); echo forked; sleep 0.2");
        world.write("work/go", "");
        process.wait().exits(0).says("forked");
        let left = live_processes();
        assert!(!left.iter().any(|name| ["sleep", "sh", "sandbox-init"].contains(&name.as_str())), "{left:?}");
    });
}

#[test]
fn each_signal_is_delivered_once_whether_sent_to_run_or_to_its_group() {
    isolated(|world| {
        build_probe(world);
        let mut process = Process::spawn(world.run(GRANT).command(&["./probe", "signals"]).process_group(0));
        let mut expected = process.await_stdout("listening") + "\n";
        let group = Pid::from_raw(process.id().cast_signed());
        let signals =
            [Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGWINCH];
        let each_way = signals.into_iter().flat_map(|signal| [(signal, false), (signal, true), (signal, false)]);
        for (signal, to_group) in each_way.chain([(Signal::SIGTERM, false)]) {
            if to_group {
                killpg(group, signal).unwrap()
            } else {
                process.signal(signal)
            }
            let line = format!("signal {}.", signal as i32);
            process.await_stdout(&line);
            expected += &(line + "\n");
        }
        assert_eq!(process.wait().exits(0).stdout, expected);
    });
}

#[test]
fn a_signal_to_the_group_reaches_the_commands_children_and_one_to_run_does_not() {
    isolated(|world| {
        build_probe(world);
        let mut command = world.run(GRANT).command(&["sh", "-c", "trap : USR1 TERM; ./probe signals; true"]);
        let mut process = Process::spawn(command.process_group(0));
        process.await_stdout("listening");
        process.signal(Signal::SIGUSR1);
        killpg(Pid::from_raw(process.id().cast_signed()), Signal::SIGTERM).unwrap();
        assert_eq!(process.wait().exits(0).stdout, "listening\nsignal 15.\n");
    });
}

#[test]
fn runs_share_a_state_directory_at_once() {
    isolated(|world| {
        let script = "head -3 $SSL_CERT_FILE; echo started; until [ -e go ]; do sleep 0.02; done; ls -A ../state";
        let run = world.bare_run().flags(&["--allow", "api.example.com"]);
        let mut processes: Vec<_> = (0..6).map(|_| Process::spawn(&mut run.command(&["sh", "-c", script]))).collect();
        processes.iter_mut().for_each(|process| drop(process.await_stdout("started")));
        eventually("a folder for each run", || {
            (fs::read_dir(world.path("state/runs")).ok()?.count() == 6).then_some(())
        });
        world.write("work/go", "");
        let outputs: HashSet<_> = processes.iter_mut().map(|process| process.wait().exits(0).stdout).collect();
        assert_eq!(outputs.len(), 1, "all trust one CA: {outputs:?}");
        assert!(outputs.iter().all(|output| output.ends_with("started\n")));
    });
}
