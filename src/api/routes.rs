//! Every route of the API. This one table feeds both the router and the OpenAPI document.

use super::openapi::{Route, routes};
use super::threads::{self, changes, events, history};
use super::{inbox, knowledge, memories, probes, spending, tokens, webhooks, workflows};

pub fn all() -> Vec<Route> {
    routes! {
        "Runs" {
            /// Start a run
            ///
            /// Makes the thread if it is new. Answers once the request is durable; with `wait`, once the run pauses or
            /// ends. With `Accept: text/event-stream` it streams the run's events until then. A client that leaves
            /// stops nothing.
            start_run: post "/v1/threads/{thread_id}/run" => changes::run, or CONFLICT;
            /// Decide an interrupt
            ///
            /// A second decision gets 409, naming who decided. Answers as starting a run does.
            resume_run: post "/v1/threads/{thread_id}/resume" => changes::resume, or CONFLICT;
            /// Retry a failed run
            ///
            /// Continues the thread's last run at the node that failed. Answers as starting a run does.
            retry_run: post "/v1/threads/{thread_id}/retry" => changes::retry, or CONFLICT;
            /// Cancel a run
            ///
            /// Ends it at once. A run that has ended stays as it is.
            cancel_run: post "/v1/threads/{thread_id}/cancel" => changes::cancel;
            /// Read a run's status
            ///
            /// That of the thread's current run, or else its last, unless `run_id` names one.
            get_status: get "/v1/threads/{thread_id}/status" => changes::status;
            /// Follow a thread's events
            ///
            /// An SSE stream, which stays open through pauses and closes when the thread has no unfinished run. If
            /// there is then nothing new, the answer is 204. With `Accept: application/json` the answer is a page.
            get_events: get "/v1/threads/{thread_id}/events" => events::events;
        }
        "Threads" {
            /// List threads
            ///
            /// Newest first; with `prefix`, by id.
            list_threads: get "/v1/threads" => threads::list;
            /// Delete a thread
            ///
            /// Removes all that is stored for it but the amounts spent. Refused while a run is unfinished.
            delete_thread: delete "/v1/threads/{thread_id}" => threads::delete, or CONFLICT;
            /// List a thread's runs
            ///
            /// Oldest first, without their `state`.
            list_runs: get "/v1/threads/{thread_id}/runs" => history::runs;
            /// List a thread's checkpoints
            ///
            /// Oldest first.
            list_checkpoints: get "/v1/threads/{thread_id}/checkpoints" => history::checkpoints;
            /// Fork a thread
            ///
            /// Starts a new thread from a checkpoint, which asks for every approval afresh. Answers as starting a run
            /// does.
            fork_thread: post "/v1/threads/{thread_id}/fork" => changes::fork, or CONFLICT;
            /// Read what a model was asked
            get_prompt: get "/v1/threads/{thread_id}/prompt" => history::prompt;
        }
        "Inbox" {
            /// List open interrupts
            ///
            /// Oldest first.
            list_interrupts: get "/v1/interrupts" => inbox::interrupts;
            /// List decisions
            ///
            /// The interrupts that were decided or expired, newest first. Sensitive arguments are masked for everyone.
            list_decisions: get "/v1/decisions" => inbox::decisions;
        }
        "Workflows" {
            /// List the workflows being served
            list_workflows: get "/v1/workflows" => workflows::list;
            /// Draw a workflow
            ///
            /// As a Mermaid flowchart.
            get_graph: get "/v1/workflows/{name}/graph" => workflows::graph;
            /// List schedules
            list_schedules: get "/v1/schedules" => workflows::schedules;
        }
        "Costs" {
            /// List a thread's calls to models
            list_thread_costs: get "/v1/threads/{thread_id}/costs" => history::costs;
            /// Add up the tenant's costs
            ///
            /// Those of deleted threads are included.
            get_costs: get "/v1/costs" => spending::costs;
            /// List budgets
            ///
            /// The tenant's, with what has been spent of each.
            list_budgets: get "/v1/budgets" => spending::budgets;
        }
        "Users" {
            /// Mint a token for an end user
            ///
            /// With it they can use their own threads and memories, and see only what is marked as output.
            mint_token: post "/v1/tokens" => tokens::mint;
            /// Erase a user
            ///
            /// Cancels their runs, and removes their threads, their memories and their id on the ledger. Decisions stay in the
            /// audit record, without their data.
            erase_user: delete "/v1/users/{user_id}" => memories::erase;
        }
        "Memories" {
            /// List a user's memories
            ///
            /// Newest first.
            list_memories: get "/v1/users/{user_id}/memories" => memories::list;
            /// Store memories
            ///
            /// One, or up to 1000 as `items`, which are stored all or none. The answer has the same form.
            store_memories: post "/v1/users/{user_id}/memories" => memories::remember;
            /// Forget all of a user's memories
            forget_memories: delete "/v1/users/{user_id}/memories" => memories::forget_all;
            /// Search a user's memories
            search_memories: post "/v1/users/{user_id}/memories/search" => memories::recall;
            /// Forget one memory
            forget_memory: delete "/v1/users/{user_id}/memories/{id}" => memories::forget;
        }
        "Knowledge" {
            /// List collections
            list_collections: get "/v1/knowledge" => knowledge::collections;
            /// List a collection's documents
            ///
            /// The project's and then the tenant's, each by source.
            list_documents: get "/v1/knowledge/{collection}/documents" => knowledge::list;
            /// Add a document
            ///
            /// It takes the place of one with the same source and version. With no query, the body is JSON. With one,
            /// the body is a file, and any parameter that is not listed here is metadata.
            add_document: post "/v1/knowledge/{collection}/documents" => knowledge::add;
            /// Read a document
            get_document: get "/v1/knowledge/{collection}/documents/{id}" => knowledge::read;
            /// Delete a document
            delete_document: delete "/v1/knowledge/{collection}/documents/{id}" => knowledge::delete;
            /// Search a collection
            search_documents: post "/v1/knowledge/{collection}/search" => knowledge::search;
            /// Read how searches fare
            ///
            /// The last week's figures for memories and knowledge, and what has been found most often.
            get_retrieval_report: get "/v1/retrieval" => knowledge::report;
        }
        "Webhooks" {
            /// List webhooks
            list_webhooks: get "/v1/webhooks" => webhooks::list;
            /// List deliveries
            ///
            /// Newest first.
            list_deliveries: get "/v1/webhooks/deliveries" => webhooks::deliveries;
            /// Send a delivery again
            ///
            /// Under the same id, whatever became of it before.
            resend_delivery: post "/v1/webhooks/deliveries/{id}/resend" => webhooks::resend;
        }
        "Probes" {
            /// Check that the process lives
            check_health: get "/healthz" => probes::health;
            /// Check that it can commit and holds its lease
            check_readiness: get "/readyz" => probes::readiness;
        }
    }
}
