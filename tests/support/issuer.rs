//! An identity provider, played by the mock.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::{Mock, Reply, Value, json, with};

/// One of its signing keys.
pub struct Issuer {
    url: String,
    id: &'static str,
    key: EncodingKey,
}

impl Issuer {
    pub fn new(mock: &Mock, id: &'static str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self { url: mock.url.clone(), id, key: EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref()) }
    }

    /// Makes this the provider's only key.
    pub fn publish(&self, mock: &Mock) {
        let mut key = json!(Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap());
        key["kid"] = self.id.into();
        mock.on(
            "/.well-known/openid-configuration",
            [Reply::json(200, json!({ "jwks_uri": format!("{}/keys", self.url) }))],
        );
        mock.on("/keys", [Reply::json(200, json!({ "keys": [{ "kty": "unheard-of" }, key] }))]);
    }

    /// For `alice` and the audience `heddle`, but for `changes`. A null takes a claim out.
    pub fn token(&self, changes: Value) -> String {
        let usual = json!({ "iss": self.url, "aud": "heddle", "sub": "alice", "exp": jiff::Timestamp::now().as_second() + 600 });
        let mut claims = with(usual, changes);
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&Header { kid: Some(self.id.into()), ..Header::new(Algorithm::ES256) }, &claims, &self.key)
            .unwrap()
    }
}
