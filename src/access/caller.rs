//! A caller, and the one table of what callers may do.

use std::sync::Arc;

use jiff::Timestamp;

use super::Denied;
use crate::journal::{Interrupt, InterruptKind};
use crate::project::Plans;
use crate::runtime::UserScope;
use crate::value::{Name, excerpt};
use crate::workflow::Risk;

/// Everything that a caller does is within its tenant.
#[derive(Clone)]
pub struct Caller {
    /// Recorded with what it does.
    pub name: Name,
    pub tenant: Name,
    pub(super) kind: Kind,
    pub(super) expires_at: Option<Timestamp>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Key {
        place: usize,
        roles: Arc<[Name]>,
    },
    /// Has only their own threads, and sees only their outputs.
    User(UserScope),
}

#[derive(Clone, Copy)]
pub enum Right {
    /// To start runs, and to store memories.
    Run,
    /// To cancel and retry runs, and to read and delete memories.
    Steer,
    /// To see the insides of a thread or a workflow, and to change a call before approving it.
    Inspect,
    /// To add and delete documents.
    Curate,
    Mint,
    Fork,
    /// To see what the whole tenant spends, decides and is sent, and to use the console.
    Oversee,
    Delete,
}

impl Right {
    /// The roles that have it besides `admin`, and whether end users do.
    fn holders(self) -> (&'static [&'static str], bool) {
        match self {
            Self::Run => (&["client"], true),
            Self::Steer => (&["client", "operator"], true),
            Self::Inspect | Self::Curate => (&["client", "operator"], false),
            Self::Mint => (&["client"], false),
            Self::Fork | Self::Oversee => (&["operator"], false),
            Self::Delete => (&["admin"], false),
        }
    }
}

impl Caller {
    /// Whoever calls a service that has no `auth`.
    pub fn local() -> Self {
        let kind = Kind::Key { place: 0, roles: ["admin".into()].into() };
        Self { name: "local".into(), tenant: Name::default(), kind, expires_at: None }
    }

    /// A part of this process, which needs no key.
    pub fn trusted(name: Name, tenant: Name) -> Self {
        Self { name, tenant, ..Self::local() }
    }

    /// The end user that this is, if it is one.
    pub fn user(&self) -> Option<&Name> {
        self.get_scope().map(|scope| &scope.user_id)
    }

    /// `None` for a key, which may use every thread of its tenant.
    pub fn get_scope(&self) -> Option<&UserScope> {
        if let Kind::User(scope) = &self.kind { Some(scope) } else { None }
    }

    /// The workflows to whose threads an end user is limited.
    pub fn get_allowed_workflows(&self) -> Option<&[Name]> {
        self.get_scope().map(|scope| &*scope.workflows)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    pub(super) fn is(&self, role: &str) -> bool {
        matches!(&self.kind, Kind::Key { roles, .. } if roles.iter().any(|own| &**own == role || &**own == "admin"))
    }

    pub fn has(&self, right: Right) -> bool {
        let (roles, is_for_users) = right.holders();
        roles.iter().any(|role| self.is(role)) || (is_for_users && self.user().is_some())
    }

    pub fn require(&self, right: Right) -> Result<(), Denied> {
        let refuse = || Denied::Forbidden(format!("this takes a key with the role {}", right.holders().0.join(" or ")));
        if self.has(right) { Ok(()) } else { Err(refuse()) }
    }

    /// The user that a request is for: an end user can name nobody else.
    pub fn act_for<'a>(&'a self, named: Option<&'a str>) -> Result<Option<&'a str>, Denied> {
        match (self.user(), named) {
            (Some(own), Some(named)) if **own != *named => {
                Err(Denied::Forbidden("this token is for another `user_id`".into()))
            }
            (own, named) => Ok(own.map(|own| &**own).or(named)),
        }
    }

    /// Every way of starting a run passes this check. An unknown workflow is left to the caller to report.
    pub fn require_start(&self, workflow: &str, served: &Plans) -> Result<(), Denied> {
        if served.get(workflow).is_some_and(|plan| plan.root().internal) {
            return Err(Denied::Forbidden(format!(
                "the workflow `{workflow}` is internal, so only other workflows may start it; it has `internal: true`, \
                 or a tool of medium or high risk runs it"
            )));
        }
        if self.get_scope().is_some_and(|scope| !scope.has_workflow(workflow)) {
            return Err(Denied::Forbidden(format!(
                "this token is not for the workflow `{}`; name it in the token's `workflows`, or use a token without \
                 that list and set `public: true` on the workflow",
                excerpt(workflow, 100)
            )));
        }
        Ok(())
    }

    /// For a model that acts with this credential. A key's model cannot start a workflow that another one runs,
    /// since that one may ask for an approval first.
    pub fn may_let_model_start(&self, workflow: &str, served: &Plans) -> bool {
        self.require_start(workflow, served).is_ok() && (self.user().is_some() || !is_run_by_another(workflow, served))
    }

    pub fn may_decide(&self, interrupt: &Interrupt) -> bool {
        let is_confirmation = interrupt.kind == InterruptKind::Tool && interrupt.risk == Some(Risk::Medium);
        let has_role = interrupt.roles.is_empty() || interrupt.roles.iter().any(|role| self.is(role));
        has_role && (self.is("operator") || (is_confirmation && self.has(Right::Run)))
    }
}

fn is_run_by_another(workflow: &str, served: &Plans) -> bool {
    served.iter().any(|(other, plan)| **other != *workflow && plan.graphs.contains_key(workflow))
}
