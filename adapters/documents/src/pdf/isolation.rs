//! Parses each PDF in a child process, with limits on its time and memory.
//!
//! A few bytes can make a parser recurse, loop or inflate without end. A thread can neither be
//! stopped nor survive a stack overflow, so only another process keeps this one safe.

use std::io::{self, Read, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::{Contents, Task, broken, parse};

/// The first arguments that make this program a child, each with the child's task.
const SUBCOMMANDS: [(&str, Task); 2] = [
    ("__count-pdf-pages", Task::CountPages),
    ("__read-pdf-text", Task::ReadText),
];
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT_BYTES: u64 = 1 << 30;
const STACK_BYTES: usize = 16 << 20;

/// Whether this program acts as a child when it is started as one.
static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);
static SLOTS_IN_USE: Mutex<usize> = Mutex::new(0);
static SLOT_FREED: Condvar = Condvar::new();

/// Makes this program parse PDFs in child processes, so that no file can crash or exhaust it. Call
/// this on the first line of `main`.
///
/// Each child is the program itself, started with a hidden argument. In a child, this function
/// parses one PDF and exits. Without this call, PDFs are parsed on a thread, which survives a panic
/// but has no limit on its memory.
pub fn isolate_pdf_parsing() {
    let first_argument = std::env::args_os().nth(1).unwrap_or_default();
    for (subcommand, task) in SUBCOMMANDS {
        if first_argument == subcommand {
            let has_failed = serve(task).is_err();
            std::process::exit(has_failed.into());
        }
    }
    CAN_BE_CHILD.store(true, Ordering::Relaxed);
}

/// Does a task in a child process if there can be one, and else on a thread.
pub(super) fn run(task: Task, bytes: &[u8]) -> Result<Contents, String> {
    let _slot = Slot::acquire();
    if !CAN_BE_CHILD.load(Ordering::Relaxed) {
        return parse_on_thread(task, bytes.to_vec());
    }

    let output = run_child(task, bytes).map_err(cannot_start)?;
    match serde_json::from_slice(&output.stdout) {
        Ok(result) => result,
        Err(_) => Err(format!(
            "it is a broken PDF, or needs more than {} GiB of memory to be read",
            MEMORY_LIMIT_BYTES >> 30
        )),
    }
}

fn run_child(task: Task, bytes: &[u8]) -> io::Result<Output> {
    let mut command = Command::new(own_program()?);
    for (subcommand, its_task) in SUBCOMMANDS {
        if its_task == task {
            command.arg(subcommand);
        }
    }
    // By default mimalloc reserves a gigabyte at once, which would count against the limit.
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped());
    command.stderr(Stdio::null());
    // Ctrl-C must not make a sound file look broken to a run that is winding down.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);

    let mut child = command.spawn()?;
    if let Some(mut stdin) = child.stdin.take() {
        // The child reads all of this before it writes. If it dies first, its output shows that.
        _ = stdin.write_all(bytes);
    }
    child.wait_with_output()
}

/// On Linux, this path works even after an upgrade has replaced the program's file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe()
}

/// Does a child's work. The child keeps its own time, so it also ends if its parent is killed.
fn serve(task: Task) -> io::Result<()> {
    #[cfg(unix)]
    limit_resources();

    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let result = parse_on_thread(task, bytes);

    let mut stdout = io::stdout();
    stdout.write_all(&serde_json::to_vec(&result)?)?;
    stdout.flush()
}

#[cfg(unix)]
fn limit_resources() {
    use rustix::process::{Resource, Rlimit, setrlimit};

    for (resource, limit) in [(Resource::Data, MEMORY_LIMIT_BYTES), (Resource::Core, 0)] {
        let limits = Rlimit {
            current: Some(limit),
            maximum: Some(limit),
        };
        // This fails where a lower limit is in force already.
        _ = setrlimit(resource, limits);
    }
}

fn parse_on_thread(task: Task, bytes: Vec<u8>) -> Result<Contents, String> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || _ = sender.send(parse(task, bytes)))
        .map_err(cannot_start)?;

    match receiver.recv_timeout(TIME_LIMIT) {
        Ok(result) => result,
        Err(RecvTimeoutError::Disconnected) => Err(broken("it cannot be parsed")),
        Err(RecvTimeoutError::Timeout) => Err(format!(
            "it takes more than {} seconds to read",
            TIME_LIMIT.as_secs()
        )),
    }
}

fn cannot_start(error: io::Error) -> String {
    format!("the PDF parser cannot be started: {error}")
}

/// The right to parse one PDF. There is one for each core, which bounds the memory of a batch.
struct Slot;

impl Slot {
    fn acquire() -> Self {
        let slots = thread::available_parallelism().map_or(1, NonZero::get);
        let in_use = SLOTS_IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut in_use = SLOT_FREED
            .wait_while(in_use, |in_use| *in_use >= slots)
            .unwrap_or_else(PoisonError::into_inner);
        *in_use += 1;
        Self
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *SLOTS_IN_USE.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        SLOT_FREED.notify_one();
    }
}
