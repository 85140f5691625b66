//! The signature and the registered claims of an identity provider's JWT. `jsonwebtoken::decode` supports neither
//! ES512 nor an audience outside `aud`, so the library is used only for the other algorithms' signatures.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Denied;
use crate::value::Json;
use crate::value::json::one_or_many;

/// Allows for the skew between the issuer's clock and this one.
const LEEWAY_SECONDS: f64 = 10.0;

/// A parsed token. Nothing in it is trusted until `is_signed_by` returns `true`.
pub struct Jwt<'a> {
    /// `None` for ES512.
    algorithm: Option<Algorithm>,
    key_id: Option<String>,
    pub claims: Json,
    signed_text: &'a str,
    signature: &'a str,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

fn decode_segment<T: DeserializeOwned>(segment: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(segment).ok()?).ok()
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (signed_text, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed_text.split_once('.')?;
        // RFC 7515 requires rejecting a critical extension that is not implemented, and none is.
        let header = decode_segment::<Header>(header).filter(|header| header.crit.is_none())?;
        let algorithm = if header.alg == "ES512" { None } else { Some(header.alg.parse().ok()?) };
        Some(Self { algorithm, key_id: header.kid, claims: decode_segment(claims)?, signed_text, signature })
    }

    pub fn get_family(&self) -> AlgorithmFamily {
        self.algorithm.map_or(AlgorithmFamily::Ec, Algorithm::family)
    }

    pub fn get_key_id(&self) -> Option<&str> {
        self.key_id.as_deref()
    }

    pub fn is_signed_by(&self, key: &DecodingKey) -> bool {
        let message = self.signed_text.as_bytes();
        match self.algorithm {
            Some(algorithm) => jsonwebtoken::crypto::verify(self.signature, message, key, algorithm).unwrap_or(false),
            None => match (key.try_get_as_bytes(), URL_SAFE_NO_PAD.decode(self.signature)) {
                (Ok(point), Ok(signature)) => {
                    UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point).verify(message, &signature).is_ok()
                }
                _ => false,
            },
        }
    }

    /// An Amazon Cognito access token has no `aud`, and names its audience in `client_id`.
    pub fn has_audience(&self, audience: &str) -> bool {
        match self.claims.get("aud") {
            Some(audiences) => one_or_many(audiences).iter().any(|candidate| candidate == audience),
            None => self.claims["token_use"] == "access" && self.claims["client_id"] == audience,
        }
    }

    /// Checks `exp` and `nbf`, and returns the time until which the token is accepted.
    pub fn check_lifetime(&self) -> Result<Timestamp, Denied> {
        let now = Timestamp::now().as_second() as f64;
        let expiry = self.claims["exp"].as_f64().ok_or(Denied::Unauthenticated("the token has no numeric `exp`"))?;
        if expiry + LEEWAY_SECONDS < now {
            return Err(Denied::EXPIRED);
        }
        if self.claims.get("nbf").is_some_and(|start| start.as_f64().is_none_or(|start| start - LEEWAY_SECONDS > now)) {
            return Err(Denied::Unauthenticated("the token is not valid yet, according to its `nbf`"));
        }
        Ok(Timestamp::from_second((expiry + LEEWAY_SECONDS) as i64).unwrap_or(Timestamp::MAX))
    }
}
