//! Builds the seccomp filters, which close what Landlock leaves open.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

/// The conditions under which each call matches. A call without conditions always matches.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// The number of `fchmodat2`, which is the same on every architecture. It is the last call that
/// the lists below take into account.
const FCHMODAT2: u32 = 452;

/// These reach the network, other processes, or parts of the kernel that are not files.
const REFUSED: &[libc::c_long] = &[
    libc::SYS_socket,
    libc::SYS_bind,
    libc::SYS_connect,
    // A ring makes its calls out of the filter's sight.
    libc::SYS_io_uring_setup,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
    libc::SYS_fanotify_init,
    libc::SYS_inotify_add_watch,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];

/// These report success and do nothing. Ordinary work such as copying a file makes them, and would
/// stop at an error.
const IGNORED: &[libc::c_long] = &[
    // Every process stays in one group, so that one signal kills them all.
    libc::SYS_setpgid,
    libc::SYS_setsid,
    // These could slow down the user's other processes.
    libc::SYS_ioprio_set,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_setpriority,
    // Landlock does not guard the mode, owner, times or attributes of any file.
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2 as libc::c_long,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_fremovexattr,
    libc::SYS_fsetxattr,
    libc::SYS_lremovexattr,
    libc::SYS_lsetxattr,
    libc::SYS_removexattr,
    libc::SYS_setxattr,
];

/// The older forms of those calls, which later architectures lack.
#[cfg(target_arch = "x86_64")]
const IGNORED_OLD_FORMS: &[libc::c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_futimesat,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
];
#[cfg(not(target_arch = "x86_64"))]
const IGNORED_OLD_FORMS: &[libc::c_long] = &[];

const SIGNALLING: &[libc::c_long] = &[
    libc::SYS_kill,
    libc::SYS_pidfd_send_signal,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_tgkill,
    libc::SYS_tkill,
];

/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR` change a file that is only open for reading.
const ATTRIBUTE_IOCTLS: [u64; 2] = [0x4008_6602, 0x401c_5820];
/// `FIOSETOWN` and `SIOCSPGRP` have the kernel signal a process when a descriptor is ready.
const OWNER_IOCTLS: [u64; 2] = [0x8901, 0x8902];
/// `F_SETOWN` and `F_SETOWN_EX` do the same.
const OWNER_FCNTLS: [u64; 2] = [8, 15];
const SOCKET_TYPE_MASK: u64 = 0xf;

/// Returns the filters to apply. Where Landlock cannot keep signals inside the sandbox, they refuse
/// every signal.
pub(super) fn filters(has_signal_scope: bool) -> Result<Vec<BpfProgram>, BackendError> {
    let mut refused = always(REFUSED);

    // Of a pair of sockets, only a datagram socket can still send to another address. The kernel
    // takes a raw one for that too.
    for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
        let has_kind = SeccompCmpOp::MaskedEq(SOCKET_TYPE_MASK);
        add(&mut refused, libc::SYS_socketpair, 1, has_kind, kind as u64)?;
    }
    // The process 0 is the caller itself.
    add(&mut refused, libc::SYS_prlimit64, 0, SeccompCmpOp::Ne, 0)?;
    for request in ATTRIBUTE_IOCTLS {
        add(&mut refused, libc::SYS_ioctl, 1, SeccompCmpOp::Eq, request)?;
    }

    if !has_signal_scope {
        refused.extend(always(SIGNALLING));
        for request in OWNER_IOCTLS {
            add(&mut refused, libc::SYS_ioctl, 1, SeccompCmpOp::Eq, request)?;
        }
        for command in OWNER_FCNTLS {
            add(&mut refused, libc::SYS_fcntl, 1, SeccompCmpOp::Eq, command)?;
        }
    }

    let mut ignored = always(IGNORED);
    ignored.extend(always(IGNORED_OLD_FORMS));
    // A program such as `timeout` believes that it has a group of its own, and signals that group.
    if has_signal_scope {
        add(&mut ignored, libc::SYS_kill, 0, SeccompCmpOp::Eq, 0)?;
    }

    Ok(vec![
        compile(refused, libc::EPERM)?,
        compile(ignored, 0)?,
        refuse_newer_calls(),
    ])
}

fn always(calls: &[libc::c_long]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

/// Makes a call match when one of its arguments compares with `value`.
fn add(
    rules: &mut Rules,
    call: libc::c_long,
    argument: u8,
    operator: SeccompCmpOp,
    value: u64,
) -> Result<(), BackendError> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value)?;
    let rule = SeccompRule::new(vec![condition])?;
    rules.entry(call).or_default().push(rule);
    Ok(())
}

/// Returns a filter under which the matching calls are not made, and return `errno`.
fn compile(rules: Rules, errno: i32) -> Result<BpfProgram, BackendError> {
    let architecture = std::env::consts::ARCH.try_into()?;
    let on_match = SeccompAction::Errno(errno.cast_unsigned());
    SeccompFilter::new(rules, SeccompAction::Allow, on_match, architecture)?.try_into()
}

/// Returns a filter under which later calls do not exist, as on an older kernel. That includes the
/// x32 forms of all calls, whose numbers are higher still. `seccompiler` cannot express a range.
fn refuse_newer_calls() -> BpfProgram {
    let instruction = |code: u32, operand: u32, skip_if_false: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k: operand,
    };
    let no_such_call = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();

    vec![
        // The call's number is at offset 0.
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K, FCHMODAT2, 1),
        instruction(libc::BPF_RET | libc::BPF_K, no_such_call, 0),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ]
}
