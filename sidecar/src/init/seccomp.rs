//! Bars the system calls that reach past namespaces, under every ABI that the processor offers.
//!
//! - `TIOCSTI` and `TIOCLINUX` type into the host's terminal.
//! - Socket families such as vsock ignore network namespaces, so only the four ordinary ones are left.
//! - io_uring makes sockets without a system call that a filter could see.
//! - The kernel's keyrings hold the user's Kerberos tickets and other credentials.

use std::io;

use libc::sock_filter;
use nix::errno::Errno;

const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541C;
/// The same under every ABI.
const IO_URING: [u32; 3] = [425, 426, 427];
/// `SYS_SOCKET` and `SYS_SOCKETPAIR`. `socketcall` keeps their family in memory, which a filter cannot read.
const SOCKETCALL_CREATES: [u32; 2] = [1, 8];
/// x32 shares x86-64's audit number and most of its calls, and marks them with this bit.
const X32: u32 = 0x4000_0000;

/// Offsets in `seccomp_data`. The kernel reads only the low half of these arguments, and all our ABIs put it first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const AND: u32 = libc::BPF_ALU | libc::BPF_AND | libc::BPF_K;
const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;
const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;

/// One ABI's numbers for the calls that matter.
struct Abi {
    audit: u32,
    ioctl: &'static [u32],
    /// `socket` and `socketpair`.
    socket: [u32; 2],
    socketcall: &'static [u32],
    /// `add_key`, `request_key` and `keyctl`.
    keyring: [u32; 3],
}

const GENERIC: Abi = Abi { audit: 0, ioctl: &[29], socket: [198, 199], socketcall: &[], keyring: [217, 218, 219] };

/// x86-64 with x32, i386, AArch64, 32-bit Arm, RISC-V 64 and 32. A call under any other ABI kills the process.
const ABIS: &[Abi] = &[
    Abi { audit: 0xC000_003E, ioctl: &[16, 514], socket: [41, 53], socketcall: &[], keyring: [248, 249, 250] },
    Abi { audit: 0x4000_0003, ioctl: &[54], socket: [359, 360], socketcall: &[102], keyring: [286, 287, 288] },
    Abi { audit: 0xC000_00B7, ..GENERIC },
    Abi { audit: 0x4000_0028, ioctl: &[54], socket: [281, 288], socketcall: &[], keyring: [309, 310, 311] },
    Abi { audit: 0xC000_00F3, ..GENERIC },
    Abi { audit: 0x4000_00F3, ..GENERIC },
];

/// Binds this process and all its descendants.
pub(super) fn install() -> io::Result<()> {
    if !cfg!(all(
        target_endian = "little",
        any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")
    )) {
        return Err(io::Error::other("there is no filter for this processor"));
    }
    let mut filter = filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without this flag, older kernels slow the command down with a Spectre mitigation that it did not ask for.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the program points to `len` live instructions, which the kernel copies.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    Ok(())
}

fn filter() -> Vec<sock_filter> {
    let mut filter = vec![instruction(LOAD, ARCH)];
    for abi in ABIS {
        let ioctl = by_argument(SECOND_ARGUMENT, &[TIOCSTI, TIOCLINUX], fail(Errno::EPERM), ALLOW);
        let socket = by_argument(FIRST_ARGUMENT, &FAMILIES.map(i32::cast_unsigned), ALLOW, fail(Errno::EAFNOSUPPORT));
        let socketcall = by_argument(FIRST_ARGUMENT, &SOCKETCALL_CREATES, fail(Errno::ENOSYS), ALLOW);
        let calls = [
            vec![instruction(LOAD, NUMBER), instruction(AND, !X32)],
            when(abi.ioctl, &ioctl),
            when(&abi.socket, &socket),
            when(abi.socketcall, &socketcall),
            // Programs fall back quietly from a call that the kernel seems to lack.
            when(&[abi.keyring, IO_URING].concat(), &[instruction(RETURN, fail(Errno::ENOSYS))]),
            vec![instruction(RETURN, ALLOW)],
        ];
        filter.extend(when(&[abi.audit], &calls.concat()));
    }
    filter.push(instruction(RETURN, libc::SECCOMP_RET_KILL_PROCESS));
    filter
}

fn by_argument(argument: u32, values: &[u32], listed: u32, otherwise: u32) -> Vec<sock_filter> {
    let listed = when(values, &[instruction(RETURN, listed)]);
    [vec![instruction(LOAD, argument)], listed, vec![instruction(RETURN, otherwise)]].concat()
}

/// Runs `body`, which must end by returning, if the loaded value is one of `values`.
fn when(values: &[u32], body: &[sock_filter]) -> Vec<sock_filter> {
    let test = |value| sock_filter { jf: body.len() as u8, ..instruction(IF_EQUAL, value) };
    values.iter().flat_map(|&value| std::iter::once(test(value)).chain(body.iter().copied())).collect()
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn fail(errno: Errno) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const X86_64: u32 = 0xC000_003E;
    const I386: u32 = 0x4000_0003;
    const AARCH64: u32 = 0xC000_00B7;
    const ARM: u32 = 0x4000_0028;
    const RISCV64: u32 = 0xC000_00F3;

    /// Evaluates the filter as data, so that no barred call is ever made.
    fn verdict(arch: u32, number: u32, arguments: [u64; 2]) -> u32 {
        let mut data = [number.to_le_bytes(), arch.to_le_bytes(), [0; 4], [0; 4]].concat();
        data.extend(arguments.iter().flat_map(|argument| argument.to_le_bytes()));
        let (filter, mut next, mut value) = (filter(), 0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = filter[next];
            next += 1;
            match u32::from(code) {
                LOAD => value = u32::from_le_bytes(*data[k as usize..].first_chunk().unwrap()),
                AND => value &= k,
                IF_EQUAL => next += usize::from(if value == k { jt } else { jf }),
                RETURN => return k,
                other => panic!("unknown instruction {other:#x}"),
            }
        }
    }

    #[test]
    fn only_ordinary_socket_families_are_left() {
        let calls =
            [(X86_64, 41), (X86_64, 53), (X86_64, X32 | 41), (I386, 359), (AARCH64, 198), (ARM, 281), (RISCV64, 198)];
        for (arch, call) in calls {
            let allowed: Vec<_> = (0..64).filter(|&family| verdict(arch, call, [family, 1]) == ALLOW).collect();
            assert_eq!(allowed, [1, 2, 10, 16], "{arch:#x} {call}");
            assert_eq!(verdict(arch, call, [1 << 32 | libc::AF_VSOCK as u64, 1]), fail(Errno::EAFNOSUPPORT));
        }
        assert_eq!(verdict(I386, 102, [1, 0]), fail(Errno::ENOSYS), "socketcall(SYS_SOCKET)");
        assert_eq!(verdict(I386, 102, [3, 0]), ALLOW, "socketcall(SYS_CONNECT)");
    }

    #[test]
    fn typing_into_a_terminal_is_barred() {
        for (arch, call) in [(X86_64, 16), (X86_64, X32 | 514), (I386, 54), (AARCH64, 29), (ARM, 54), (RISCV64, 29)] {
            for request in [0x5412, 0x541C, 1 << 32 | 0x5412] {
                assert_eq!(verdict(arch, call, [0, request]), fail(Errno::EPERM), "{arch:#x} {request:#x}");
            }
            assert_eq!(verdict(arch, call, [0, 0x5413]), ALLOW, "TIOCGWINSZ");
        }
    }

    #[test]
    fn keyrings_and_io_uring_seem_absent() {
        for (arch, keyring) in [(X86_64, 248..=250), (I386, 286..=288), (AARCH64, 217..=219), (ARM, 309..=311)] {
            let absent: Vec<_> = (0..512).filter(|&call| verdict(arch, call, [2, 0]) != ALLOW).collect();
            assert_eq!(absent, keyring.chain(425..=427).collect::<Vec<_>>(), "{arch:#x}");
        }
    }

    #[test]
    fn an_unknown_abi_is_killed() {
        assert_eq!(verdict(0x8000_0016, 1, [0, 0]), libc::SECCOMP_RET_KILL_PROCESS);
    }
}
