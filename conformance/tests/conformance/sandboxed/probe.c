/* The system calls that the tests of `run` need and safe Rust lacks. Each attempt prints "NAME: ok" or "NAME: ERRNO". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netdb.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { IO_URING_SETUP = 425, PIDFD_OPEN = 434, PIDFD_GETFD = 438 };

static int attempt(const char *name, long result) {
    if (result < 0) {
        printf("%s: %d\n", name, errno);
    } else {
        printf("%s: ok\n", name);
    }
    return result >= 0;
}

/* Becomes the command, with standard input as its controlling terminal. */
static int session(char **command) {
    if (setsid() >= 0 && ioctl(0, TIOCSCTTY, 0) == 0) {
        execvp(command[0], command);
    }
    perror("session");
    return 1;
}

/* Becomes the command, on what seems a kernel without one kind of socket. A negative protocol means any. */
static int without(int family, int protocol, int error, char **command) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, family, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, protocol, 0, protocol >= 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) {
        execvp(command[0], command);
    }
    perror("without");
    return 1;
}

/* Prints each signal as it comes, until SIGTERM. */
static int signals(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    puts("listening");
    for (int signal = 0; signal != SIGTERM;) {
        if ((signal = sigwaitinfo(&all, NULL)) > 0) {
            printf("signal %d.\n", signal);
        }
    }
    return 0;
}

/* Makes one request that no grant allows, and then waits for a signal. */
static int knock(void) {
    const char request[] = "GET / HTTP/1.0\r\nhost: other.example.com\r\n\r\n";
    char reply[64];
    struct addrinfo hints = {.ai_family = AF_INET, .ai_flags = AI_ADDRCONFIG}, *found;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (getaddrinfo("other.example.com", "80", &hints, &found) || connect(server, found->ai_addr, found->ai_addrlen)) {
        return 1;
    }
    attempt("knock", write(server, request, strlen(request)) < 0 ? -1 : read(server, reply, sizeof reply));
    return pause();
}

static int kernel(void) {
    char parameters[120] = {0};
    attempt("trace init", ptrace(PTRACE_SEIZE, 1, 0, 0));
    attempt("take a descriptor of init", syscall(PIDFD_GETFD, syscall(PIDFD_OPEN, 1, 0), 0, 0));
    attempt("io_uring", syscall(IO_URING_SETUP, 1, parameters));
    attempt("keyring", syscall(SYS_keyctl, 0, -1, 0));
    attempt("packet socket", socket(AF_PACKET, SOCK_DGRAM, 0));
    attempt("raw socket", socket(AF_INET, SOCK_RAW, 1));
    attempt("netlink socket", socket(AF_NETLINK, SOCK_RAW, 0));
    return 0;
}

/* Tries to get rid of the mounts on a hidden folder and on a read-only file, first directly and then as the owner of
 * new namespaces. */
static int undo(const char *hidden, const char *folder, const char *file) {
    int parent = open(folder, O_PATH);
    attempt("unmount", umount2(hidden, MNT_DETACH));
    if (attempt("user namespace", unshare(CLONE_NEWUSER)) && attempt("mount namespace", unshare(CLONE_NEWNS))) {
        attempt("nested unmount", umount2(hidden, MNT_DETACH));
        attempt("nested mount", mount("none", hidden, "tmpfs", 0, NULL));
        attempt("new root", chdir(hidden) || syscall(SYS_pivot_root, ".", ".") || umount2(".", MNT_DETACH) ? -1 : 0);
    }
    attempt("remove", unlinkat(parent, file, 0));
    return 0;
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!strcmp(mode, "session") && count > 2) {
        return session(arguments + 2);
    } else if (!strcmp(mode, "without-ipv6") && count > 2) {
        return without(AF_INET6, -1, EAFNOSUPPORT, arguments + 2);
    } else if (!strcmp(mode, "without-nftables") && count > 2) {
        return without(AF_NETLINK, NETLINK_NETFILTER, EPROTONOSUPPORT, arguments + 2);
    } else if (!strcmp(mode, "signals")) {
        return signals();
    } else if (!strcmp(mode, "knock")) {
        return knock();
    } else if (!strcmp(mode, "kernel")) {
        return kernel();
    } else if (!strcmp(mode, "undo") && count == 5) {
        return undo(arguments[2], arguments[3], arguments[4]);
    } else if (!strcmp(mode, "type")) {
        return !attempt("type", ioctl(0, TIOCSTI, "x"));
    }
    return 2;
}
