//! A new user's first minutes.

use super::*;
use crate::docs::blocks;

fn starter() -> Project {
    let project = Project::new("", &[]);
    std::fs::remove_file(project.path().join("heddle.yaml")).unwrap();
    within(&project, &["init", "."]).expect(0, &["heddle test\n"]);
    project
}

#[test]
fn a_new_project_passes_its_checks_and_runs_up_to_an_approved_action() {
    let project = starter();
    let checked = within(&project, &["check"]).expect(0, &["2 tests"]);
    assert_eq!(checked.err, "");
    Ended::of(heddle(&["test", "--config"]).arg(project.path()), "").expect(0, &["2 passed, 0 failed"]);
    let mut run = heddle(&["run", "refund", "--input", r#"{"request": "It is broken."}"#]);
    let status = Ended::of(run.current_dir(project.path()), "y\n").json();
    assert_eq!(status["state"]["receipt"], json!({ "change": "refund of 1042" }));
}

#[test]
fn init_replaces_nothing() {
    let project = Project::new("", &[]);
    let read = |path: &str| std::fs::read_to_string(project.path().join(path)).ok();
    project.write("taken/tests/refund.yaml", "mine");
    within(&project, &["init", "taken"]).expect(1, &["refund.yaml exists, so nothing was written"]);
    assert_eq!((read("taken/tests/refund.yaml"), read("taken/heddle.yaml")), (Some("mine".into()), None));

    project.write("my repo/.gitignore", "mine");
    within(&project, &["init", "my repo"]).expect(0, &["cd 'my repo'"]);
    assert_eq!(read("my repo/.gitignore").unwrap(), "mine");
    within(&project, &["init", "heddle.yaml"]).expect(1, &["cannot be written"]);
}

#[test]
fn the_manuals_example_and_the_ticket_assistants_tests_pass_and_fit_the_schema() {
    let (project, example) = (starter(), blocks("docs/testing.md", "yaml").remove(0));
    project.write("tests/example.yaml", &example);
    within(&project, &["test", "example"]).expect(0, &["2 passed, 0 failed"]);
    Ended::of(heddle(&["test"]).current_dir(in_repository("")), "").expect(0, &["took 7 of 7 routes", "0 failed"]);

    let read = |path| std::fs::read_to_string(in_repository(path)).unwrap();
    let printed = within(&project, &["schema", "test"]);
    assert!(printed.out == read("schemas/test.json"), "run: cargo run -- schema test > schemas/test.json");
    let schema = jsonschema::validator_for(&printed.json()).unwrap();
    for file in [example, read("config/tests/ticket.yaml"), read("src/cli/starter/tests/refund.yaml")] {
        schema.validate(&serde_saphyr::from_str(&file).unwrap()).unwrap();
        assert!(!schema.is_valid(&serde_saphyr::from_str(&file.replace("expect:", "expects:")).unwrap()));
    }
}

/// Runs each shell block, and looks in its output for the lines of the text block after it.
#[tokio::test]
#[ignore = "needs curl: run scripts/test"]
async fn the_tutorial_does_what_it_says() {
    let (home, binary) = (tempfile::tempdir().unwrap(), heddle(&[]).get_program().to_owned());
    let path =
        format!("{}:{}", std::path::Path::new(&binary).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let page = std::fs::read_to_string(in_repository("docs/tutorial.md")).unwrap();
    let (mut folder, mut server, mut output) = (home.path().to_owned(), None::<Server>, String::new());
    for (language, block) in page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        if language == "text" {
            for part in block.lines().flat_map(|line| line.split('…')) {
                assert!(output.contains(part), "{part:?} is not in:\n{output}");
            }
        } else if block == "heddle serve\n" {
            let mut serve = heddle(&["serve", "--listen", "127.0.0.1:0"]);
            serve.current_dir(&folder);
            server = Some(Server::of(Process::spawn(serve)).await);
        } else {
            let url = server.as_ref().map_or("", |server| &server.url);
            let mut shell = Command::new("sh");
            shell.args(["-ec", &format!("exec 2>&1\n{}", block.replace("http://127.0.0.1:7420", url))]);
            shell.env_clear().env("PATH", &path).env("HEDDLE_URL", url).current_dir(&folder);
            output = finish(shell, "y\n").await.expect(0, &[]).out;
            folder.extend(block.lines().filter_map(|line| line.strip_prefix("cd ")));
        }
    }
    assert_eq!(server.unwrap().status("order-1042").await["state"]["receipt"]["change"], "refund of 1042");
}

#[test]
fn commands_behave_in_a_shell() {
    let project = starter();
    within(&project, &["completions", "bash"]).expect(0, &["approve", "--junit"]);
    within(&project, &["test", "--jnuit", "x"]).expect(2, &["--junit"]);

    let mut forced = heddle(&["test"]);
    forced.current_dir(project.path()).env("CLICOLOR_FORCE", "1");
    assert!(Ended::of(&mut forced, "").out.contains('\x1b'));
    assert!(!Ended::of(forced.env("NO_COLOR", "1"), "").out.contains('\x1b'));

    for args in [&["test"][..], &["check"], &["completions", "zsh"], &["schema", "test"], &["init", "another"]] {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let output = heddle(args).current_dir(project.path()).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(0), String::new()));
    }
}
