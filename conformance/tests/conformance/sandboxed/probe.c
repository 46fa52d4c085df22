/* The system calls that the tests of `run` need and safe Rust lacks. Each attempt prints "NAME: ok" or "NAME: ERRNO". */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/seccomp.h>
#include <net/if.h>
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

/* Sends netlink messages, and returns as a system call would with the kernel's first answer. */
static int ask_kernel(int protocol, const void *messages, size_t length) {
    struct {
        struct nlmsghdr head;
        struct nlmsgerr body;
    } answer;
    int kernel = socket(AF_NETLINK, SOCK_RAW, protocol);
    if (kernel < 0 || send(kernel, messages, length, 0) < 0 || recv(kernel, &answer, sizeof answer, 0) < 0) {
        return -1;
    }
    close(kernel);
    errno = -answer.body.error;
    return errno ? -1 : 0;
}

/* As `nft flush ruleset`, `ip route add blackhole default` and `ip link set lo down`. */
static void change_network(void) {
    enum { ASK = NLM_F_REQUEST | NLM_F_ACK, DELETE_TABLES = NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_DELTABLE };
    struct {
        struct nlmsghdr head;
        struct nfgenmsg body;
    } flush[] = {
        {{sizeof *flush, NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST, 0, 0}, {.res_id = htons(NFNL_SUBSYS_NFTABLES)}},
        {{sizeof *flush, DELETE_TABLES, ASK, 0, 0}, {.nfgen_family = AF_UNSPEC}},
        {{sizeof *flush, NFNL_MSG_BATCH_END, NLM_F_REQUEST, 0, 0}, {.res_id = htons(NFNL_SUBSYS_NFTABLES)}},
    };
    struct {
        struct nlmsghdr head;
        struct rtmsg body;
    } route = {{sizeof route, RTM_NEWROUTE, ASK | NLM_F_CREATE, 0, 0},
               {.rtm_family = AF_INET, .rtm_table = RT_TABLE_MAIN, .rtm_type = RTN_BLACKHOLE}};
    struct {
        struct nlmsghdr head;
        struct ifinfomsg body;
    } link = {{sizeof link, RTM_SETLINK, ASK, 0, 0}, {.ifi_index = 1, .ifi_change = IFF_UP}};
    attempt("nftables", ask_kernel(NETLINK_NETFILTER, flush, sizeof flush));
    attempt("route", ask_kernel(NETLINK_ROUTE, &route, sizeof route));
    attempt("link", ask_kernel(NETLINK_ROUTE, &link, sizeof link));
}

/* Tries to change the sandbox's network, first directly and then as the owner of a new user namespace. Last it changes
 * an empty network of its own, which shows that the messages are sound. Outside a sandbox it does nothing. */
static int unfence(void) {
    char init[16] = {0};
    if (read(open("/proc/1/comm", O_RDONLY), init, sizeof init - 1) < 0 || strcmp(init, "sandbox-init\n")) {
        fputs("unfence: run this only under `tollkeep run`\n", stderr);
        return 1;
    }
    change_network();
    if (attempt("user namespace", unshare(CLONE_NEWUSER))) {
        change_network();
        if (attempt("network namespace", unshare(CLONE_NEWNET))) {
            change_network();
        }
    }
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
    } else if (!strcmp(mode, "unfence")) {
        return unfence();
    } else if (!strcmp(mode, "type")) {
        return !attempt("type", ioctl(0, TIOCSTI, "x"));
    }
    return 2;
}
