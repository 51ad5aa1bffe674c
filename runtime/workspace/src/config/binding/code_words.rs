//! Finds the words of a command that are in a language that has dollars and braces of its own.

/// These programs can take their code as an argument.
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

/// These programs fill in variables by themselves, hand their words to a shell, or take patterns
/// and templates.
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

/// Returns, for each word of a command, whether it is code.
pub(super) fn code_words(words: &[&str]) -> Vec<bool> {
    let mut is_code = Vec::new();
    let mut has_interpreter = false;
    let mut is_rest_code = false;
    let mut is_next_code = false;

    for word in words {
        is_code.push(is_rest_code || is_next_code);

        let word = word.to_ascii_lowercase();
        let program = program_name(&word);

        // Many programs besides shells run the line after `-c`, such as `su` and `flock`.
        is_next_code = is_short_option(&word) && word.ends_with('c');

        if EXPANDERS.contains(&program)
            || (has_interpreter && is_code_option(&word))
            || word == "--split-string"
        {
            is_rest_code = true;
        }
        if INTERPRETERS.contains(&program) {
            has_interpreter = true;
        }
    }
    is_code
}

/// Returns whether a word is a dash and at most four letters, as in `-c` and `-euc`.
fn is_short_option(word: &str) -> bool {
    let Some(letters) = word.strip_prefix('-') else {
        return false;
    };
    letters.len() <= 4 && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// Returns whether an interpreter takes code after this word.
fn is_code_option(word: &str) -> bool {
    CODE_OPTIONS.contains(&word) || (is_short_option(word) && word.contains(['c', 'e']))
}

/// Returns a program's name without its folder and its version, as in `/usr/bin/python3.13` and
/// `mcp-remote@latest`.
fn program_name(word: &str) -> &str {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word);
    let name = name.split('@').next().unwrap_or(name);
    name.trim_end_matches(".exe")
        .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
}
