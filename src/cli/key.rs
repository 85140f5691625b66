//! `heddle key`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use crate::access::random;

pub fn for_caller() -> String {
    let key = format!("heddle_{}", hex::encode(&random()[..24]));
    let digest = hex::encode(Sha256::digest(&key));
    format!(
        "{key}\n\nGive that key to its owner, and put this under `auth.keys`:\n\n  - {{ name: NAME, sha256: \"{digest}\", roles: [operator] }}\n"
    )
}

pub fn for_webhook() -> String {
    format!("whsec_{}\n", STANDARD.encode(random()))
}
