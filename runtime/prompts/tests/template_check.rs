//! Checks what `check_template` says about the name of a template.
#![cfg(test)]

use std::fs;
use std::path::Path;

use stipule_prompts::specialization::check_template;
use stipule_source::Files;

fn problem(project: &Path, folder: Option<&str>, name: &str) -> Option<String> {
    let files = Files::new(project).unwrap();
    let error = check_template(&files, folder.map(Path::new), name).err()?;
    Some(error.to_string())
}

#[test]
fn a_misspelt_template_gets_a_suggestion_and_an_unrelated_one_gets_none() {
    let project = tempfile::tempdir().unwrap();
    let problem = |name| problem(project.path(), None, name);

    assert_eq!(problem("01-languages/python.md"), None);
    for name in ["01-languages/pyhton.md", "python", "languages/Pythn.md"] {
        let message = problem(name).unwrap();
        assert!(
            message.ends_with("did you mean `01-languages/python.md`?"),
            "{message}"
        );
    }
    assert_eq!(
        problem("01-languages/java.md").unwrap(),
        "the template `01-languages/java.md` cannot be used: it is not in the built-in set"
    );
}

#[test]
fn a_template_of_the_project_must_be_readable_and_inside_its_folder() {
    let project = tempfile::tempdir().unwrap();
    let folder = project.path().join("skills/specializations");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("ours.md"), "## Patterns to Follow\n- Be brief.").unwrap();
    fs::write(folder.join("broken.md"), "---\nname: never closed").unwrap();

    assert_eq!(problem(project.path(), None, "ours.md"), None);
    assert_eq!(
        problem(project.path(), None, "skills/specializations/ours.md"),
        None
    );

    for (folder, name, cause) in [
        (None, "broken.md", "no closing `---`"),
        (None, "../ours.md", "outside the template folder"),
        (
            None,
            "01-languages/go.md",
            "not in `skills/specializations`",
        ),
        (Some("absent"), "ours.md", "no template folder `absent`"),
    ] {
        let message = problem(project.path(), folder, name).unwrap();
        assert!(message.contains(cause), "{message}");
    }
}
