//! Knowledge collections, and the figures of searches.

use serde_json::json;
use uuid::Uuid;

use super::memories::{asker, to_the_end};
use super::view::Page;
use super::view::records::Collection;
use super::{Error, Service};
use crate::access::{Caller, Right};
use crate::retrieval::{SearchRequest, Upload};
use crate::value::Json;

fn allow(caller: &Caller, right: Right, collection: &str) -> Result<(), Error> {
    caller.require(right)?;
    super::request::check_id("collection", collection)
}

fn no_such_document() -> Error {
    Error::unknown("document_not_found", "the collection has no such document")
}

impl Service {
    pub async fn collections(&self, caller: &Caller) -> Result<Page<Json>, Error> {
        caller.require(Right::Inspect)?;
        let counts = self.runtime.library().collections(&caller.tenant).await?.into_iter();
        Ok(Page { items: counts.map(|(name, documents)| json!(Collection { name, documents })).collect(), next: None })
    }

    pub async fn add_document(&self, caller: &Caller, collection: &str, upload: Upload) -> Result<Json, Error> {
        allow(caller, Right::Curate, collection)?;
        if upload.source.is_empty() || upload.source.len() > 1000 || upload.source.contains(char::is_control) {
            return Err(Error::invalid(
                "invalid_request",
                "source",
                "`source` is a name or an address of 1 to 1,000 bytes, on one line",
            ));
        }
        Ok(self.runtime.library().add_document(&caller.tenant, collection, upload).await?)
    }

    pub async fn documents(
        &self,
        caller: &Caller,
        collection: &str,
        after: Option<Uuid>,
        limit: usize,
    ) -> Result<Page<Json>, Error> {
        allow(caller, Right::Inspect, collection)?;
        let rows = self.runtime.library().documents(&caller.tenant, collection, after, limit + 1).await?;
        Ok(Page::of(&rows, limit, |row| row["id"].as_str().unwrap_or_default().to_owned(), Json::clone))
    }

    pub async fn document(&self, caller: &Caller, collection: &str, id: &str) -> Result<Json, Error> {
        allow(caller, Right::Inspect, collection)?;
        self.runtime
            .library()
            .document(&caller.tenant, collection, id.parse().unwrap_or_default())
            .await?
            .ok_or_else(no_such_document)
    }

    pub async fn delete_document(&self, caller: &Caller, collection: &str, id: &str) -> Result<(), Error> {
        allow(caller, Right::Curate, collection)?;
        let was_there =
            self.runtime.library().delete_document(&caller.tenant, collection, id.parse().unwrap_or_default()).await?;
        was_there.then_some(()).ok_or_else(no_such_document)
    }

    pub async fn search(
        &self,
        caller: &Caller,
        collection: &str,
        request: SearchRequest,
        is_counted: bool,
    ) -> Result<Page<Json>, Error> {
        allow(caller, Right::Inspect, collection)?;
        let (mut asker, library, collection) =
            (asker(caller, None), self.runtime.library().clone(), collection.to_owned());
        asker.is_counted = is_counted;
        to_the_end(async move {
            let found = library.search(&mut asker, &collection, request).await;
            library.pay(&mut asker, "search").await;
            let items = found?;
            if items.is_empty() && !library.collections(&asker.tenant).await?.contains_key(&collection) {
                return Err(Error::unknown(
                    "collection_not_found",
                    "there is no such collection, or it has no documents",
                ));
            }
            Ok(Page { items, next: None })
        })
        .await
    }

    pub async fn retrieval_report(&self, caller: &Caller) -> Result<Json, Error> {
        caller.require(Right::Oversee)?;
        Ok(self.runtime.library().report(&caller.tenant).await?)
    }
}
