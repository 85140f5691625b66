//! What `scripts/fuzz` feeds with bytes. Any outcome is right but a panic or a hang.

use std::path::Path;
use std::sync::LazyLock;

use crate::project::{Files, Project};
use crate::yaml::Environment;

pub use crate::actions::read_stream;

/// Reads the bytes as a workflow of the examples' project, and prints its faults or draws it. Returns whether it is valid.
pub fn load_workflow(bytes: &[u8]) -> bool {
    static EXAMPLES: LazyLock<Project> = LazyLock::new(|| {
        let files = Files::in_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"));
        Project::load(files, &Environment::default()).expect("the examples have no faults")
    });
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let write = |()| std::fs::write(folder.path().join("workflows/w.yaml"), bytes);
    std::fs::create_dir(folder.path().join("workflows")).and_then(write).expect("it can be written to");
    let (plans, faults) = EXAMPLES.read_workflows(&Files::in_folder(folder.path()));
    std::hint::black_box(faults.to_string());
    for plan in plans.iter().flat_map(|plans| plans.values()) {
        std::hint::black_box(plan.root().mermaid());
        let stored = serde_json::to_vec(plan).expect("a plan is plain data");
        serde_json::from_slice::<crate::workflow::Plan>(&stored).expect("a stored plan can be read again");
    }
    plans.is_some()
}

#[test]
fn the_targets_get_past_their_parsers_on_the_seeds() {
    assert!(load_workflow(include_bytes!("../examples/workflows/debate.yaml")) && !load_workflow(b"nodes: ["));
    for (place, dialect) in ["chat_completions", "responses", "anthropic", "gemini"].into_iter().enumerate() {
        let seed = std::fs::read(format!("{}/fuzz/streams/{dialect}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(read_stream(&seed)[place], ("Héllo".to_owned(), 1), "{dialect}");
    }
}
