//! Memories and knowledge. Searches from here are left out of the figures.

use indexmap::IndexMap;
use serde_json::json;

use super::answer::{Answer, redirect};
use super::form;
use super::visit::{Post, Visit};
use crate::access::Right;
use crate::value::json::joined;

pub async fn memory(visit: Visit) -> Answer {
    let (service, caller) = (visit.service(), &visit.caller);
    let found = match (visit.query.given("user_id"), visit.query.given("query")) {
        (Some(user), Some(query)) => {
            json!(service.recall(caller, user, form::request(json!({ "query": query, "limit": 20 }))?, false).await?)
        }
        (Some(user), None) => {
            json!(service.memories(caller, user, visit.query.text("after").parse().unwrap_or(0), 50).await?)
        }
        (None, _) => json!({}),
    };
    let figures = service.retrieval_report(caller).await?["memory"].take();
    let erased: IndexMap<String, u64> = serde_json::from_str(visit.query.text("erased")).unwrap_or_default();
    visit
        .page(
            "memory.html",
            joined(found, json!({ "figures": figures, "erased": erased, "may_erase": caller.has(Right::Delete) })),
        )
        .await
}

pub async fn forget(Post(visit, fields): Post) -> Answer {
    visit.service().forget(&visit.caller, fields.text("user_id"), Some(fields.text("id"))).await?;
    Ok(redirect("/console/memory", &[("user_id", fields.text("user_id")), ("exact", "1")]))
}

pub async fn erase(Post(visit, fields): Post) -> Answer {
    let user_id = fields.get_typed_id("user_id").unwrap_or_default();
    let counts = json!(visit.service().erase(&visit.caller, user_id).await?).to_string();
    Ok(redirect("/console/memory", &[("user_id", user_id), ("exact", "1"), ("erased", &counts)]))
}

pub async fn knowledge(visit: Visit) -> Answer {
    let (service, caller) = (visit.service(), &visit.caller);
    let collections = service.collections(caller).await?.items;
    let mut names = collections.iter().filter_map(|collection| collection["name"].as_str());
    let collection = names.clone().find(|name| *name == visit.query.text("collection")).or(names.next());
    let found = match (collection, visit.query.given("query")) {
        (Some(collection), Some(query)) => {
            let request = json!({ "query": query, "limit": 10, "filter": { "version": visit.query.given("version") } });
            json!(service.search(caller, collection, form::request(request)?, false).await?)
        }
        (Some(collection), None) => {
            json!(service.documents(caller, collection, visit.query.text("after").parse().ok(), 50).await?)
        }
        (None, _) => json!({}),
    };
    let figures = service.retrieval_report(caller).await?["knowledge"].take();
    visit
        .page(
            "knowledge.html",
            joined(found, json!({ "figures": figures, "collections": collections, "collection": collection })),
        )
        .await
}

pub async fn discard(Post(visit, fields): Post) -> Answer {
    visit.service().delete_document(&visit.caller, fields.text("collection"), fields.text("id")).await?;
    Ok(redirect("/console/knowledge", &[("collection", fields.text("collection"))]))
}
