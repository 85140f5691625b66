//! A handler together with its description, so that neither can exist without the other.

use axum::http::StatusCode;
use axum::routing::MethodRouter;
use serde_json::json;

use super::schemas::Schemas;
use super::{Input, Operation, Output};
use crate::api::Shared;
use crate::value::Json;
use crate::value::json::joined;

/// Makes a list of `Route`s. Each has a doc comment, whose first line is its summary, and a name for generated clients.
/// After `or` come the refusals that its handler's types do not imply.
macro_rules! routes {
    ($($tag:literal {
        $($(#[doc = $line:literal])+ $name:ident: $method:ident $path:literal => $handler:path $(, or $refusal:ident)*;)+
    })+) => {
        vec![$($($crate::api::openapi::Route {
            tag: $tag,
            name: stringify!($name),
            method: stringify!($method),
            path: $path,
            comment: &[$($line),+],
            refusals: &[$(axum::http::StatusCode::$refusal),*],
            signature: $crate::api::openapi::Route::signature_of($handler),
            handler: axum::routing::$method($handler),
        }),+),+]
    };
}
pub(in crate::api) use routes;

pub struct Route {
    pub tag: &'static str,
    pub name: &'static str,
    pub method: &'static str,
    pub path: &'static str,
    pub comment: &'static [&'static str],
    pub refusals: &'static [StatusCode],
    pub signature: fn(&mut Operation),
    pub handler: MethodRouter<Shared>,
}

impl Route {
    pub fn signature_of<H: Signature<Inputs>, Inputs>(_: H) -> fn(&mut Operation) {
        H::describe
    }

    pub(super) fn describe(&self, schemas: &mut Schemas) -> Json {
        let mut operation = Operation::new(self.path, schemas);
        (self.signature)(&mut operation);
        operation.refuses(self.refusals);
        let lines: Vec<_> = self.comment.iter().map(|line| line.trim()).collect();
        let mut head = json!({ "operationId": self.name, "tags": [self.tag], "summary": lines[0] });
        if lines.len() > 1 {
            head["description"] = lines[1..].join("\n").trim().into();
        }
        joined(head, operation.finish())
    }
}

/// An async function whose arguments and result can all describe themselves.
pub trait Signature<Inputs> {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($input:ident),*))+) => {
        $(impl<F, Answer, $($input: Input),*> Signature<($($input,)*)> for F
        where
            F: FnOnce($($input),*) -> Answer,
            Answer: Future<Output: Output>,
        {
            fn describe(operation: &mut Operation) {
                $($input::describe(operation);)*
                <Answer::Output as Output>::describe(operation);
            }
        })+
    };
}

signatures! { () (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, G) }
