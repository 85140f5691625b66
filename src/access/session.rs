//! The console's sessions. They are stored, so that signing out ends one on every replica.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Caller, Denied, Gate, Right, random};
use crate::value::Period;

/// The secret in a browser's cookie.
pub struct Session(pub String);

impl Session {
    pub const LENGTH: Period = Period::seconds(12 * 3600);

    fn id(&self) -> [u8; 32] {
        Sha256::digest(&self.0).into()
    }

    /// What the session's own pages put in their forms, and another site cannot know.
    pub fn form_token(&self) -> String {
        hex::encode(Sha256::digest(format!("form {}", self.0)))
    }

    pub fn has_sent(&self, form_token: &str) -> bool {
        self.form_token().as_bytes().ct_eq(form_token.as_bytes()).into()
    }
}

impl Gate {
    pub async fn sign_in(&self, key: &str) -> Result<Session, Denied> {
        let key = self.find_key(key).ok_or(Denied::Unauthenticated("this is not a valid key"))?;
        self.admit(key.caller.clone())?.require(Right::Oversee)?;
        let session = Session(hex::encode(random()));
        self.runtime.store.open_session(&session.id(), &key.id, Session::LENGTH.after(jiff::Timestamp::now())).await?;
        Ok(session)
    }

    /// The caller has the roles that its key has now.
    pub async fn identify_session(&self, session: &Session) -> Result<Caller, Denied> {
        let found = self.runtime.store.session(&session.id()).await?;
        let caller =
            found.and_then(|(key, end)| Some(Caller { expires_at: Some(end), ..self.key_by_id(&key)?.caller.clone() }));
        self.admit(caller.filter(|caller| caller.has(Right::Oversee)).ok_or(Denied::SIGNED_OUT)?)
    }

    /// For a stream that `session` has opened. Unlike `identify_session`, it does not count against the key's rate.
    pub async fn is_signed_in(&self, session: &Session) -> Result<bool, Denied> {
        let found = self.runtime.store.session(&session.id()).await?;
        Ok(found.is_some_and(|(key, _)| self.key_by_id(&key).is_some()))
    }

    pub async fn sign_out(&self, session: &Session) -> Result<(), Denied> {
        Ok(self.runtime.store.close_session(&session.id()).await?)
    }
}
