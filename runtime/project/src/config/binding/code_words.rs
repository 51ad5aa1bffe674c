//! Telling which words of a command are in a language that has dollars and braces of its own.

const INTERPRETERS: &[&str] = &[
    "ash",
    "bash",
    "bun",
    "cmd",
    "dash",
    "deno",
    "fish",
    "ksh",
    "lua",
    "node",
    "perl",
    "php",
    "powershell",
    "pwsh",
    "python",
    "rscript",
    "ruby",
    "sh",
    "tsx",
    "zsh",
];
/// An interpreter is given its code with one of these, or with short options that end as in `-euc`
/// and `-pe`.
const CODE_OPTIONS: &[&str] = &[
    "-p",
    "-r",
    "-command",
    "--command",
    "--eval",
    "--print",
    "/c",
    "eval",
];
/// These fill in variables by themselves, hand their words to a shell, or take patterns and
/// templates.
const EXPANDERS: &[&str] = &[
    "ansible",
    "ansible-playbook",
    "awk",
    "cmake",
    "dpkg-query",
    "egrep",
    "envsubst",
    "gawk",
    "grep",
    "jq",
    "make",
    "mcp-remote",
    "mvn",
    "nix-shell",
    "parallel",
    "rg",
    "sed",
    "ssh",
    "tmux",
    "watch",
    "yq",
];

/// Says of each word whether it is code.
pub(super) fn code_words(words: &[&str]) -> Vec<bool> {
    let mut verdicts = Vec::new();
    let mut has_interpreter = false;
    let mut is_rest_code = false;
    let mut is_next_code = false;

    for word in words {
        verdicts.push(is_rest_code || is_next_code);

        let word = word.to_ascii_lowercase();
        let name = program_name(&word);
        let is_short = word.starts_with('-')
            && word.len() <= 5
            && word[1..].bytes().all(|it| it.is_ascii_alphabetic());
        let gives_code =
            CODE_OPTIONS.contains(&word.as_str()) || (is_short && word.contains(['c', 'e']));

        // Many programs besides shells run the line after `-c`, such as `su` and `flock`.
        is_next_code = is_short && word.ends_with('c');
        is_rest_code |= EXPANDERS.contains(&name)
            || (has_interpreter && gives_code)
            || word == "--split-string";
        has_interpreter |= INTERPRETERS.contains(&name);
    }
    verdicts
}

/// Returns a program's name without its folder and its version, as in `/usr/bin/python3.13` and
/// `mcp-remote@latest`.
fn program_name(word: &str) -> &str {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word);
    let name = name.split('@').next().unwrap_or(name);
    name.trim_end_matches(".exe")
        .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
}
