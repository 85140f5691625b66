//! TLS for mock servers.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// Writes a self-signed certificate for `host_names` to `cert.pem` in `directory`, and returns an acceptor that uses it.
pub fn create_tls_acceptor(directory: &Path, host_names: &[&str], basic_constraints: &str) -> TlsAcceptor {
    const ARGUMENTS: &str =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem";
    let output = std::process::Command::new("openssl")
        .args(ARGUMENTS.split(' '))
        .args(["-subj", &format!("/CN={}", host_names[0])])
        .args(["-addext", &format!("subjectAltName=DNS:{}", host_names.join(",DNS:"))])
        .args(["-addext", &format!("basicConstraints={basic_constraints}")])
        .current_dir(directory)
        .output();
    assert!(output.unwrap().status.success());
    let certificate = CertificateDer::from_pem_file(directory.join("cert.pem")).unwrap();
    let private_key = PrivateKeyDer::from_pem_file(directory.join("key.pem")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], private_key)
        .unwrap();
    TlsAcceptor::from(Arc::new(config))
}
