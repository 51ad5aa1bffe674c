//! A skill runs its own scripts, and the operating system confines them.
#![cfg(target_os = "linux")]

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;
use std::{env, fs};

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::{
    BINARY, ECHO_HI, Project, assert_contains, assert_lacks, calls, eventually, last_message,
    outputs_text, run_to_end, string,
};

const CONFINED: &str = "scripts: {}";
const UNCONFINED: &str = "scripts: {unconfined: true}";
const NOTE: &str = "The script is confined";

/// Creates a project whose skill `echo` may run scripts. Scratch folders are made in its `tmp`.
fn project_with(binding: &str) -> Project {
    let mut project = Project::with_workflow(ECHO_HI);
    project.write_skill("required_capabilities: [scripts.run]");
    project.configure(&formatdoc! {"
        capabilities:
          scripts.run: {{risk: read_only, {binding}}}
        policy:
          - {{deny: scripts.run, when: \"args.script == 'scripts/admin.sh'\"}}
          - allow: scripts.run
    "});

    fs::create_dir(project.root().join("tmp")).unwrap();
    project.environment.push(("TMPDIR", path(&project, "tmp")));
    project
}

fn path(project: &Project, name: &str) -> String {
    project.root().join(name).display().to_string()
}

/// Has the model make one call, and then answer with what it is told.
fn script_model(project: &Project, args: Value) {
    project.model.answer(move |request| {
        let message = last_message(request);
        if message["role"] == "tool" {
            outputs_text(string(&message["content"]))
        } else {
            calls("scripts_run", &args.to_string())
        }
    });
}

/// Makes one call, and returns what the model is told.
fn call(project: &Project, args: Value) -> String {
    script_model(project, args);
    project.cli("run flow").exits(0);

    let requests = project.model.requests();
    string(&last_message(requests.last().unwrap())["content"]).to_owned()
}

/// Adds a script to the skill, and calls it.
fn run(project: &Project, name: &str, source: &str, args: &[&str]) -> String {
    project.write(&format!("skills/echo/{name}"), source);
    call(project, json!({"script": name, "args": args}))
}

fn shell(project: &Project, source: &str, args: &[&str]) -> String {
    run(project, "run.sh", source, args)
}

fn count_scratch_folders(project: &Project) -> usize {
    project.root().join("tmp").read_dir().unwrap().count()
}

fn is_running(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("zombie"))
}

/// Returns whether any process has this word on its command line.
fn has_process_with(word: &str) -> bool {
    fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let line = fs::read_to_string(process.path().join("cmdline"));
        line.is_ok_and(|line| line.contains(word))
    })
}

#[test]
fn a_script_runs_on_a_copy_of_its_skill_that_is_deleted_afterwards() {
    let project = project_with(CONFINED);
    project.write("skills/echo/data/a.txt", "original");
    project.write(
        "skills/echo/scripts/helper",
        "#!/usr/bin/env sh\necho helped",
    );
    let source = indoc! {r#"
        set -e
        echo "$(cat data/a.txt) $(cat "$1") [$2] $(cat /dev/stdin) $(scripts/helper)"
        echo edited > data/a.txt
        cp -p data/a.txt "$(mktemp)"
        git init -q repository
        mkdir -m 0 locked
        timeout 0.1 sleep 1 || true
    "#};
    project.write("skills/echo/scripts/run.sh", source);

    let args = json!({
        "script": "{baseDir}/scripts/run.sh",
        "args": ["{baseDir}/data/a.txt", "-a b; $c"],
        "stdin": "piped",
    });
    for _ in 0..2 {
        let told = call(&project, args.clone());
        assert_contains(&told, "original original [-a b; $c] piped helped");
        assert_lacks(&told, "exited");
    }
    assert_eq!(project.read("skills/echo/data/a.txt"), "original");
    assert_eq!(count_scratch_folders(&project), 0);
}

#[test]
fn a_prompt_runs_the_scripts_of_the_skills_that_it_mentions() {
    let project = project_with(CONFINED);
    for name in ["one", "two", "other"] {
        let header = format!("---\nname: {name}\ndescription: Prints.\n---\nRun run.sh.");
        project.write(&format!(".claude/skills/{name}/SKILL.md"), header);
        let script = format!("echo from-{name}");
        project.write(&format!(".claude/skills/{name}/run.sh"), script);
    }
    let workflow = "steps: {a: {prompt: Use $one and $two, capabilities: [scripts.run]}}";
    project.write_workflow("flow", workflow);

    for (skill, told) in [
        ("two", "from-two"),
        ("", "say which skill"),
        ("other", "has not loaded"),
    ] {
        let args = json!({"script": "run.sh", "skill": skill});
        assert_contains(&call(&project, args), told);
    }
}

#[test]
fn a_wrong_call_is_explained() {
    let project = project_with(CONFINED);
    project.write("skills/echo/scripts/admin.sh", "echo ran");
    project.write("skills/echo/notes.txt", "text");
    project.write("skills/echo/odd", "#!/usr/bin/env no-such-program");

    for (script, error) in [
        ("scripts/absent.sh", "scripts/absent.sh"),
        ("notes.txt", "is not a script"),
        ("odd", "needs the program `no-such-program`"),
        ("../../run.sh", "not a file in the skill's folder"),
        ("/bin/sh", "not a file in the skill's folder"),
        ("{baseDir}/./scripts//admin.sh", "forbids"),
    ] {
        assert_contains(&call(&project, json!({"script": script})), error);
    }

    let told = shell(
        &project,
        "echo 2 findings; echo ModuleNotFoundError >&2; exit 3",
        &[],
    );
    assert_contains(&told, "`run.sh` exited with status 3: ModuleNotFoundError");
    assert_contains(&told, "2 findings");
    assert_lacks(&told, NOTE);
    assert_contains(&shell(&project, r"printf 'a\377'", &[]), "not UTF-8");
}

#[test]
fn a_confined_script_changes_nothing_outside() {
    for binding in [CONFINED, UNCONFINED] {
        let is_confined = binding == CONFINED;
        let project = project_with(binding);
        project.write("kept", "text");
        let kept = path(&project, "kept");
        let before = fs::metadata(&kept).unwrap();

        let told = shell(&project, r#"echo x > "$1""#, &[&path(&project, "new")]);
        assert_eq!(told.contains(NOTE), is_confined, "{told}");
        assert_eq!(project.exists("new"), !is_confined);

        let source = r#"chmod 751 "$1"; touch -c -d 2001-01-01 "$1""#;
        shell(&project, source, &[&kept]);
        let after = fs::metadata(&kept).unwrap();
        assert_eq!(after.mode() == before.mode(), is_confined);
        assert_eq!(after.mtime() == before.mtime(), is_confined);

        shell(&project, r#"rm "$1""#, &[&kept]);
        assert_eq!(project.exists("kept"), is_confined);
    }
}

#[test]
fn a_confined_script_reads_neither_the_project_nor_the_home_folder_nor_a_process() {
    for binding in [CONFINED, UNCONFINED] {
        let is_confined = binding == CONFINED;
        let mut project = project_with(binding);
        project.write(".env", "FROM_FILE=private-text");
        project.write("home/notes", "private-text");
        project
            .environment
            .push(("INHERITED", "private-text".into()));

        let dot_env = path(&project, ".env");
        let notes = path(&project, "home/notes");
        for (source, argument) in [
            (r#"cat "$1""#, &dot_env),
            (r#"cat "$1""#, &notes),
            (r#"ln -s "$1" link; cat link"#, &dot_env),
            ("grep -az ^INHERITED /proc/$PPID/environ", &notes),
        ] {
            let told = shell(&project, source, &[argument]);
            assert_eq!(told.contains("private-text"), !is_confined, "{told}");
            assert_eq!(told.contains(NOTE), is_confined, "{told}");
        }

        let told = shell(&project, "env", &[]);
        assert_contains(&told, "TMPDIR=");
        assert_lacks(&told, "private-text");
    }
}

#[test]
fn a_confined_script_reaches_no_tcp_or_udp_listener() {
    for binding in [CONFINED, UNCONFINED] {
        let is_confined = binding == CONFINED;
        let project = project_with(binding);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        tcp.set_nonblocking(true).unwrap();
        udp.set_nonblocking(true).unwrap();

        for (protocol, address) in [("tcp", tcp.local_addr()), ("udp", udp.local_addr())] {
            let port = address.unwrap().port();
            let source = format!("echo hi > /dev/{protocol}/127.0.0.1/{port}");
            let told = shell(&project, &source, &[]);
            assert_eq!(told.contains(NOTE), is_confined, "{told}");
        }
        assert_eq!(tcp.accept().is_err(), is_confined);
        assert_eq!(udp.recv(&mut [0; 8]).is_err(), is_confined);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_confined_script_reaches_no_unix_socket() {
    let source = indoc! {r#"
        import socket, sys
        kind, address = sys.argv[1], sys.argv[2].replace("@", "\0")
        if kind == "stream":
            socket.socket(socket.AF_UNIX).connect(address)
        else:
            socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"hi", address)
    "#};

    for binding in [CONFINED, UNCONFINED] {
        let is_confined = binding == CONFINED;
        let project = project_with(binding);
        let stream = path(&project, "stream");
        let datagram = path(&project, "datagram");
        let abstract_address = SocketAddr::from_abstract_name(&stream).unwrap();
        let _named = UnixListener::bind(&stream).unwrap();
        let _abstract = UnixListener::bind_addr(&abstract_address).unwrap();
        let _datagram = UnixDatagram::bind(&datagram).unwrap();

        for args in [
            ["stream", &stream],
            ["stream", &format!("@{stream}")],
            ["datagram", &datagram],
        ] {
            let told = run(&project, "a.py", source, &args);
            assert_eq!(told.contains("PermissionError"), is_confined, "{told}");
            assert_eq!(told.contains("exited"), is_confined, "{told}");
        }
    }
}

#[test]
fn a_confined_script_signals_no_outside_process() {
    for binding in [CONFINED, UNCONFINED] {
        let project = project_with(binding);

        let told = shell(&project, "kill -CONT $PPID", &[]);
        assert_eq!(told.contains(NOTE), binding == CONFINED, "{told}");
    }
}

#[test]
fn a_script_that_hangs_is_killed_with_all_that_it_started() {
    for binding in [CONFINED, UNCONFINED] {
        let project = project_with(&format!("{binding}, timeout: 5s"));
        let word = format!("child-of-{}", project.root().display());
        let source = r#"(setsid bash -c 'exec -a "$0" sleep 90' "detached-$1" &); sleep 90"#;
        project.write("skills/echo/run.sh", source);
        script_model(&project, json!({"script": "run.sh", "args": [word]}));

        let mut running = project.spawn("run flow");
        eventually(|| has_process_with(&format!("detached-{word}")));
        assert_eq!(running.exit_code(), 0);

        assert_eq!(project.model.count("did not finish within 5s"), 1);
        eventually(|| !has_process_with(&word));
        assert_eq!(count_scratch_folders(&project), 0);
    }
}

#[test]
fn a_script_that_exits_leaves_no_process() {
    for binding in [CONFINED, UNCONFINED] {
        let project = project_with(binding);

        let told = shell(&project, "setsid sleep 90 & echo $!", &[]);
        let pid: String = told.chars().filter(char::is_ascii_digit).collect();
        assert!(!pid.is_empty() && !told.contains("exited"), "{told}");
        eventually(|| !is_running(&pid));
    }
}

#[test]
fn a_script_that_floods_its_output_is_stopped() {
    let project = project_with(CONFINED);

    for source in ["yes", "yes >&2"] {
        let told = shell(&project, source, &[]);
        assert_contains(&told, "was stopped, because it printed more than 16 MiB");
    }
}

#[test]
#[ignore = "needs Python"]
fn python_runs_from_a_virtual_environment_in_the_project() {
    let mut project = project_with(CONFINED);
    project.write("skills/echo/scripts/util.py", "WORD = 'café'");
    let source = indoc! {"
        import asyncio, shutil, sqlite3, ssl, subprocess, tempfile
        from scripts.util import WORD
        asyncio.run(asyncio.sleep(0))
        shutil.copy2(__file__, tempfile.mkdtemp())
        print(WORD, subprocess.check_output(['python3', '-c', 'print(6 * 7)'], text=True))
    "};
    assert_contains(&run(&project, "scripts/a.py", source, &[]), "café 42");

    let install = "python3 -m venv --without-pip .venv && \
                   cd .venv/lib/python3*/site-packages && echo 'N = 1234' > installed.py";
    project.shell(install).exits(0);
    let search_path = format!(
        "{}:{}",
        path(&project, ".venv/bin"),
        env::var("PATH").unwrap()
    );
    project.environment.push(("PATH", search_path));

    let source = "#!/usr/bin/python3\nimport installed\nprint('got', installed.N)";
    assert_contains(&run(&project, "b", source, &[]), "got 1234");
    assert_contains(&shell(&project, "python3 b", &[]), "got 1234");
}

#[test]
#[ignore = "needs Node.js"]
fn node_runs_from_the_home_folder() {
    let mut project = project_with(CONFINED);
    let folder = "home/.nvm/versions/node/v1/bin";
    let install = format!("mkdir -p {folder} && cp \"$(node -p process.execPath)\" {folder}/node");
    project.shell(&install).exits(0);
    let search_path = format!("{}:{}", path(&project, folder), env::var("PATH").unwrap());
    project.environment.push(("PATH", search_path));

    let source = indoc! {"
        import {execSync} from 'node:child_process';
        console.log(execSync('echo at').toString().trim(), process.execPath);
    "};
    let node = Path::new(&path(&project, folder)).join("node");
    let told = run(&project, "a.mjs", source, &[]);
    assert_contains(&told, &format!("at {}", node.display()));
}

#[test]
fn doctor_says_whether_scripts_are_confined() {
    let confined = project_with(CONFINED).cli("doctor");
    confined.prints("the operating system confines its scripts");

    let unconfined = project_with(UNCONFINED).cli("doctor");
    unconfined.prints("scripts run unconfined");
}

/// Runs its arguments as on a kernel without Landlock. It installs a seccomp filter under which
/// the call 444, `landlock_create_ruleset`, fails with ENOSYS.
const WITHOUT_LANDLOCK: &str = indoc! {"
    import ctypes, os, struct, sys
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
    program = struct.pack('HP', len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, program) == 0
    os.execv(sys.argv[1], sys.argv[1:])
"};

#[test]
#[ignore = "needs Python"]
fn without_confinement_only_an_unconfined_script_runs() {
    for binding in [CONFINED, UNCONFINED] {
        let is_confined = binding == CONFINED;
        let project = project_with(binding);
        project.write("skills/echo/run.sh", "echo has-run");
        script_model(&project, json!({"script": "run.sh"}));
        let cli = |arguments: &[&str]| {
            let mut command = project.program("python3");
            command.args(["-c", WITHOUT_LANDLOCK, BINARY]);
            run_to_end(command.args(arguments), "")
        };

        cli(&["run", "flow"]).exits(0);
        assert_eq!(project.model.count("has-run") == 0, is_confined);
        assert_eq!(project.model.count("needs Linux 6.2") == 1, is_confined);

        if is_confined {
            cli(&["doctor"]).exits(1).prints("unconfined: true");
        }
    }
}

/// Publishes 1.0.0 and 1.0.1, whose scripts differ, and then edits the script once more.
fn project_with_two_versions(binding: &str) -> Project {
    let project = project_with(binding);
    project.edit("workflows/flow.yaml", "echo", "echo@^1");
    let cases = r#"cases: [{input: {text: hi}, assert: ["'from-second' in output.text"]}]"#;
    project.write("skills/echo/evals/cases.yaml", cases);

    project.write("skills/echo/run.sh", "echo from-first");
    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.write("skills/echo/run.sh", "echo from-second");
    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.1", "1.0.2");
    project.write("skills/echo/run.sh", "echo from-draft");

    script_model(&project, json!({"script": "run.sh"}));
    project
}

#[test]
fn evals_replays_and_shadows_run_the_script_of_their_own_version() {
    let project = project_with_two_versions(CONFINED);

    project.cli("eval echo@1.0.0").exits(1).prints("from-first");
    project.cli("eval echo@1.0.1").exits(0);

    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);
    project.cli("run flow").exits(0);
    let decisions = &project.json("why last a")["decisions"];
    assert_contains(string(&decisions[0]["output"]["text"]), "from-first");
    assert_contains(string(&decisions[1]["output"]["text"]), "from-second");

    let replay = project.json("replay echo@1.0.1");
    let after = &replay["diffs"][0]["fields"][0]["after"];
    assert_contains(string(after), "from-second");
    assert_eq!(project.model.count("from-draft"), 0);
}

#[test]
fn an_eval_does_not_run_an_unconfined_script() {
    let project = project_with_two_versions(UNCONFINED);

    project.cli("eval echo@1.0.1").exits(1);

    assert!(!project.model.requests().is_empty());
    assert_eq!(project.model.count("from-second"), 0);
}
