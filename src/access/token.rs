//! The short-lived tokens that a backend mints for its end users. Nothing of them is stored.

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::caller::Kind;
use super::{Caller, Denied, Gate, Right};
use crate::value::Name;

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: Name,
    exp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    workflows: Option<Vec<Name>>,
}

impl Gate {
    pub fn mint(
        &self,
        minter: &Caller,
        user: Name,
        workflows: Option<Vec<Name>>,
        end: Timestamp,
    ) -> Result<String, Denied> {
        minter.require(Right::Mint)?;
        let Kind::Key { place, .. } = minter.kind else { unreachable!("only a key has that right") };
        let key = &self.keys[place];
        let header = Header { kid: Some(key.id.to_string()), ..Header::new(Algorithm::HS256) };
        let claims = Claims { sub: user, exp: end.as_second(), workflows };
        let token = EncodingKey::from_secret(&key.signing).and_then(|key| jsonwebtoken::encode(&header, &claims, &key));
        Ok(token.expect("32 bytes can sign plain data"))
    }

    pub(super) fn verify_own(&self, token: &str, key_id: Option<&str>) -> Result<Caller, Denied> {
        let key = key_id.and_then(|id| self.key_by_id(id));
        let key = key.filter(|key| key.caller.has(Right::Mint)).ok_or(Denied::UNKNOWN)?;
        let validation = Validation { validate_exp: false, ..Validation::new(Algorithm::HS256) };
        let verified =
            DecodingKey::from_secret(&key.signing).and_then(|key| jsonwebtoken::decode(token, &key, &validation));
        let Claims { sub, exp, workflows } = verified.map_err(|_| Denied::UNKNOWN)?.claims;
        let end = Timestamp::from_second(exp).ok().filter(|end| *end > Timestamp::now()).ok_or(Denied::EXPIRED)?;
        Ok(self.create_end_user(key.caller.tenant.clone(), &sub, workflows, end))
    }
}
