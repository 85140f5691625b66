//! Users' stories, told against the built binary. `scripts/test` runs them on Postgres too.

/// Makes two tests of each story, one for each store.
macro_rules! on_both_stores {
    ($($story:ident),+ $(,)?) => {
        $(mod $story {
            #[tokio::test]
            async fn sqlite() {
                super::$story(crate::support::Store::Sqlite).await
            }

            #[tokio::test]
            #[ignore = "needs Postgres: run scripts/test"]
            async fn postgres() {
                super::$story(crate::support::Store::Postgres).await
            }
        })+
    };
}

/// The same, and a third on a Postgres that has pgvector.
macro_rules! on_every_store {
    ($($story:ident),+ $(,)?) => {
        on_both_stores!($($story),+);

        mod pgvector {
            $(#[tokio::test]
            #[ignore = "needs pgvector: run scripts/test"]
            async fn $story() {
                super::$story(crate::support::Store::Pgvector).await
            })+
        }
    };
}

mod access;
mod ag_ui;
mod agents;
mod approvals;
mod budgets;
mod chaos;
mod check;
mod commands;
mod concurrency;
mod connections;
mod console;
mod crashes;
mod data;
mod databases;
mod demo;
mod docs;
mod end_users;
mod erasure;
mod events;
mod examples;
mod golden;
mod history;
mod inbox;
mod knowledge;
mod langgraph_api;
mod language;
mod library;
mod limits;
mod masking;
mod mcp;
mod mcp_server;
mod memory;
mod messages;
mod models;
mod oidc;
mod openapi;
mod operations;
mod overload;
mod providers;
mod recovery;
mod replicas;
mod requests;
mod routes;
mod schedules;
mod sessions;
mod shipped_projects;
mod support;
mod telemetry;
mod terminal;
mod ticket;
mod tools;
mod webhooks;
