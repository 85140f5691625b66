//! Keeps the index in step with the project's `knowledge/` folder.

use std::collections::{HashMap, HashSet};

use super::embedding::progress_bar;
use super::{PROJECT, ParsedDocument, Upload};
use crate::project::{Article, Files, Project};
use crate::retrieval::{Error, Library};
use crate::value::aside;
use crate::yaml::Faults;

/// Every file that could not be indexed.
pub async fn check_folder(project: &Project) -> Faults {
    let (mut faults, passage_chars) = (Faults::default(), project.settings.knowledge.passage_chars.get() as usize);
    for (path, cause) in project.files.list_knowledge_errors() {
        let hint = "restore the link's target or the directory's permissions, or remove it";
        faults.add_file(&project.files.shown(path), format!("this path cannot be read: {cause}"), hint);
    }
    for article in project.files.articles().filter(is_document) {
        let read = async { upload(&project.files, &article)?.read(PROJECT, article.collection, passage_chars).await };
        if let Err(cause) = read.await {
            faults.add_file(
                &project.files.shown(article.path),
                format!("this file {cause}"),
                "mend it or remove it; the server indexes the rest",
            );
        }
    }
    for path in project.files.strays() {
        faults.add_file(
            &project.files.shown(path),
            "this file is in no collection",
            "move it to a folder knowledge/COLLECTION/",
        );
    }
    faults
}

/// Images and the like lie beside documents, and so do Word's lock files.
fn is_document(article: &Article) -> bool {
    let is_known = super::formats::is_known(article.source)
        && !article.source.rsplit('/').next().is_some_and(|name| name.starts_with("~$"));
    if !is_known {
        tracing::warn!(file = article.path, "skipped: this is not a kind of document that is indexed");
    }
    is_known
}

/// A folder named like `v2` or `v2.0` is the version of all that is in it.
fn upload(files: &Files, article: &Article) -> Result<Upload, String> {
    let is_version = |name: &&str| {
        name.strip_prefix(['v', 'V']).is_some_and(|rest| rest.split('.').all(|part| part.parse::<u32>().is_ok()))
    };
    let version = article.source.rsplit('/').skip(1).find(is_version).map(Into::into);
    let bytes = aside(|| files.bytes(article.path)).map_err(|cause| format!("cannot be read: {cause}"))?;
    Ok(Upload { source: article.source.into(), bytes, version, ..Upload::default() })
}

impl Library {
    /// Indexes the files that are new or changed, and removes those that are missing, empty or unreadable: their
    /// last indexed text may have been withdrawn.
    pub async fn index_folder(&self, files: &Files) -> Result<(), Error> {
        let mut errors = Vec::new();
        let mut report_error = |path: &str, message: &str| {
            tracing::warn!(file = files.shown(path), "not indexed: {message}");
            errors.push(format!("{}: {message}", files.shown(path)));
        };
        for path in files.strays() {
            report_error(path, "this file is in no collection");
        }
        for (path, cause) in files.list_knowledge_errors() {
            report_error(path, &format!("this path cannot be read: {cause}"));
        }
        let mut stored = Vec::new();
        for (collection, _) in self.store.collections(PROJECT).await? {
            stored.extend(self.store.documents(PROJECT, &collection, ("", ""), usize::MAX).await?);
        }
        let by_name: HashMap<_, _> =
            stored.iter().map(|document| ((&*document.collection, &*document.source), document)).collect();
        let (articles, mut kept, mut indexed): (Vec<_>, _, _) =
            (files.articles().filter(is_document).collect(), HashSet::new(), 0);
        let bar = progress_bar("indexing", articles.len() as u64);
        for article in bar.wrap_iter(articles.iter()) {
            let known = by_name.get(&(article.collection, article.source));
            let read = match upload(files, article) {
                Ok(upload) if known.is_some_and(|known| known.digest == upload.digest(self.passage_chars())) => {
                    Ok(None)
                }
                Ok(upload) => upload.read(PROJECT, article.collection, self.passage_chars()).await.map(Some),
                Err(cause) => Err(cause),
            };
            match read {
                Ok(Some(ParsedDocument { document, passages, .. })) => {
                    kept.insert(self.save_if_changed(document, &passages).await?.id);
                    indexed += 1;
                }
                Ok(None) => kept.extend(known.map(|known| known.id)),
                Err(cause) => bar.suspend(|| report_error(article.path, &format!("this file {cause}"))),
            }
        }
        bar.finish_and_clear();
        let gone: Vec<_> = stored.iter().filter(|document| !kept.contains(&document.id)).collect();
        for document in &gone {
            self.store.delete_document(document).await?;
        }
        *self.indexing_errors.lock() = errors;
        if indexed + gone.len() > 0 {
            tracing::info!(
                indexed,
                removed = gone.len(),
                unchanged = kept.len() - indexed,
                "indexed the knowledge folder"
            );
        }
        Ok(())
    }
}
