//! A project's files, from a folder or from within the binary.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::yaml::{Faults, Source};

const LARGEST_FILE: u64 = 16 << 20;

pub struct Files {
    root: PathBuf,
    /// The fingerprint of `knowledge/` from just before it was listed.
    pub knowledge_listed: u64,
    /// By path below the root, with `/` between folders. The error says why a file is unreadable.
    contents: BTreeMap<String, Result<Content, String>>,
}

/// One file of a knowledge collection.
pub struct Article<'a> {
    pub collection: &'a str,
    /// The path within the collection.
    pub source: &'a str,
    pub path: &'a str,
}

enum Content {
    OnDisk,
    Embedded(&'static [u8]),
}

/// Changes when the files do.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    pub settings: u64,
    workflows: u64,
}

impl Files {
    pub fn fingerprint(root: &Path) -> Fingerprint {
        // By content, so that reverting an edit restores the fingerprint.
        let mut settings_hasher = DefaultHasher::new();
        read(&root.join("heddle.yaml")).ok().hash(&mut settings_hasher);
        Fingerprint { settings: settings_hasher.finish(), workflows: stamp(&root.join("workflows")) }
    }

    /// Apart from the rest, as there can be thousands of files to look at.
    pub fn knowledge_fingerprint(root: &Path) -> u64 {
        stamp(&root.join("knowledge"))
    }

    /// Returns each path in `knowledge/` that could not be listed, such as a dangling link, with the cause.
    pub fn list_knowledge_errors(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.contents.iter().filter(|(path, _)| path.split('/').next() == Some("knowledge"));
        entries.filter_map(|(path, content)| Some((path.as_str(), content.as_ref().err()?.as_str())))
    }

    fn list_knowledge_files(&self) -> impl Iterator<Item = &str> {
        self.within("knowledge", &[]).filter(|path| self.contents[*path].is_ok())
    }

    /// The files that lie in `knowledge/` itself.
    pub fn strays(&self) -> impl Iterator<Item = &str> {
        self.list_knowledge_files()
            .filter(|path| path.matches('/').count() == 1 && !path.eq_ignore_ascii_case("knowledge/readme.md"))
    }

    pub fn articles(&self) -> impl Iterator<Item = Article<'_>> {
        self.list_knowledge_files().filter_map(|path| {
            let (collection, source) = path["knowledge/".len()..].split_once('/')?;
            Some(Article { collection, source, path })
        })
    }

    pub fn in_folder(root: &Path) -> Self {
        let knowledge_listed = Self::knowledge_fingerprint(root);
        Self { knowledge_listed, ..Self::listing(root, &["workflows", "knowledge"]) }
    }

    /// The files of `tests/`. They are apart from the rest, as no server needs them.
    pub fn tests_in(root: &Path, faults: &mut Faults) -> Vec<Source> {
        let files = Self::listing(root, &["tests"]);
        files.within("tests", &["yaml", "yml"]).filter_map(|path| files.source(path, faults)).collect()
    }

    fn listing(root: &Path, folders: &[&str]) -> Self {
        let mut contents = BTreeMap::from([("heddle.yaml".to_owned(), Ok(Content::OnDisk))]);
        for folder in folders.iter().map(|name| root.join(name)).filter(|folder| folder.exists() || folder.is_symlink())
        {
            for entry in walk(&folder) {
                match entry {
                    Ok(entry) if entry.file_type().is_dir() => None,
                    Ok(entry) => contents.insert(relative(entry.path(), root), Ok(Content::OnDisk)),
                    Err(error) => {
                        let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                        contents.insert(relative(error.path().unwrap_or(&folder), root), Err(cause))
                    }
                };
            }
        }
        Self { root: root.to_owned(), knowledge_listed: 0, contents }
    }

    pub fn embedded(root: &'static include_dir::Dir) -> Self {
        let (mut contents, mut folders) = (BTreeMap::new(), vec![root]);
        while let Some(folder) = folders.pop() {
            folders.extend(folder.dirs());
            contents.extend(
                folder.files().map(|file| (relative(file.path(), root.path()), Ok(Content::Embedded(file.contents())))),
            );
        }
        Self { root: PathBuf::new(), knowledge_listed: 0, contents }
    }

    /// A path as the user would type it.
    pub fn shown(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    /// The paths below a folder that have one of the extensions if any are given, or that could not be listed.
    pub(super) fn within(&self, folder: &'static str, extensions: &'static [&str]) -> impl Iterator<Item = &str> {
        let inside =
            self.contents.iter().filter(move |(path, _)| path.split_once('/').is_some_and(|(top, _)| top == folder));
        inside.filter_map(move |(path, content)| {
            let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
            let is_wanted = content.is_err()
                || extensions.is_empty()
                || extensions.iter().any(|wanted| wanted.eq_ignore_ascii_case(extension));
            if !is_wanted {
                tracing::warn!(
                    file = self.shown(path),
                    "skipped: `{folder}` is read for {} files only",
                    extensions.join(", ")
                );
            }
            is_wanted.then_some(path.as_str())
        })
    }

    pub fn bytes(&self, path: &str) -> Result<Vec<u8>, String> {
        match &self.contents[path] {
            Ok(Content::Embedded(bytes)) => Ok(bytes.to_vec()),
            Ok(Content::OnDisk) => read(&self.root.join(path)).map_err(|error| error.to_string()),
            Err(cause) => Err(cause.clone()),
        }
    }

    pub(super) fn source(&self, path: &str, faults: &mut Faults) -> Option<Source> {
        let shown = self.shown(path);
        let bytes = self.bytes(path);
        let hint = "a project is a folder with heddle.yaml and workflows/; name it with --config";
        let bytes =
            bytes.map_err(|cause| faults.add_file(&shown, format!("this file cannot be read: {cause}"), hint)).ok()?;
        let text = crate::value::decode(&bytes)
            .map_err(|cause| faults.add_file(&shown, format!("this file {cause}"), "save it as UTF-8"))
            .ok()?;
        Some(Source { path: shown, text })
    }
}

fn stamp(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in walk(path) {
        match entry {
            Ok(entry) if !entry.file_type().is_file() => {}
            Ok(entry) => (entry.path(), get_file_version(&entry)).hash(&mut hasher),
            // What cannot be read is a fault, so its going away is a change.
            Err(error) => error.path().hash(&mut hasher),
        }
    }
    hasher.finish()
}

/// Reproducible builds and `cp -p` keep the size and mtime. No program can keep the ctime, and a replacement or a
/// changed symbolic link gives another inode.
#[cfg(unix)]
fn get_file_version(entry: &walkdir::DirEntry) -> Option<impl Hash> {
    use std::os::unix::fs::MetadataExt;
    let metadata = entry.path().metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

/// Without a ctime, only the content reveals an edit that keeps the size and mtime.
#[cfg(not(unix))]
fn get_file_version(entry: &walkdir::DirEntry) -> Option<impl Hash> {
    read(entry.path()).ok()
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path.metadata()?.len() > LARGEST_FILE {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    std::fs::read(path)
}

fn relative(path: &Path, root: &Path) -> String {
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}

fn walk(start: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> + use<> {
    // Hidden names are editors' backups, and the inner workings of a Kubernetes volume.
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let entries = walkdir::WalkDir::new(start).follow_links(true).sort_by_file_name().into_iter();
    // An editor's lock is a hidden link to nowhere, which comes as an error.
    entries
        .filter_entry(move |entry| !is_hidden(entry.path()))
        .filter(move |entry| !entry.as_ref().is_err_and(|error| error.path().is_some_and(is_hidden)))
}
