//! `heddle init`: a small project to start from.

use std::path::Path;

use super::output::{create, say, shell_word};

const STARTER: [(&str, &str); 4] = [
    ("heddle.yaml", include_str!("starter/heddle.yaml")),
    ("workflows/refund.yaml", include_str!("starter/workflows/refund.yaml")),
    ("workflows/pretend_payment.yaml", include_str!("starter/workflows/pretend_payment.yaml")),
    ("tests/refund.yaml", include_str!("starter/tests/refund.yaml")),
];

pub fn run(folder: &Path) -> anyhow::Result<()> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if let Some(taken) = STARTER.iter().map(|(path, _)| folder.join(path)).find(|path| exists(path)) {
        anyhow::bail!("{} exists, so nothing was written; name a new or empty folder", taken.display());
    }
    let ignore = Some((".gitignore", ".heddle/\n")).filter(|(path, _)| !exists(&folder.join(path)));
    for (path, text) in STARTER.into_iter().chain(ignore) {
        create(&folder.join(path), text)?;
        say!("wrote {}", folder.join(path).display());
    }
    // A project in `config/` would be taken in place of this one.
    let config = if folder.join("config/heddle.yaml").exists() { " --config ." } else { "" };
    say!(
        "\nIt needs no key. Try:\n
  cd {}
  heddle test{config}
  heddle run refund{config} --input '{{\"request\": \"Order 1042 arrived broken.\"}}'
  heddle serve{config}",
        shell_word(&folder.to_string_lossy())
    );
    Ok(())
}
