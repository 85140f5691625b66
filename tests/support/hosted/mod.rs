//! Mocks of the hosted model APIs that reject what the real ones reject.
//!
//! Heddle's defaults depend on a provider's own URL, so these mocks do not use `base_url`. The server under test
//! reaches them through a loopback proxy, which terminates TLS and forwards every connection to the test's `Mock`.

mod anthropic;
mod gemini;
mod openai;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::mock::Request;
use super::{Mock, Reply, Value, create_tls_acceptor, json};

pub const API_KEY: &str = "hosted-test-key";
const HOST_NAMES: [&str; 3] = ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"];

/// Returns the broken rule as an error if `condition` is false.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
use require;

#[derive(Clone, Copy, Debug)]
pub enum HostedProvider {
    OpenAi,
    Anthropic,
    Gemini,
}

/// What a model replies, independent of the wire format.
pub enum ModelOutput {
    Text(String),
    ToolCall { name: &'static str, arguments: Value },
}

pub struct HostedApi {
    /// The environment variables that route a server's HTTPS calls here.
    pub variables: Vec<(&'static str, String)>,
    violations: Arc<Mutex<Vec<String>>>,
    _certificate_directory: tempfile::TempDir,
}

impl HostedApi {
    /// Serves `model_name`. `get_output` receives the number of valid requests before the current one.
    pub async fn start(
        mock: &Mock,
        provider: HostedProvider,
        model_name: &str,
        get_output: impl Fn(usize) -> ModelOutput + Send + Sync + 'static,
    ) -> Self {
        type Handler = fn(&Request, ModelOutput) -> Result<Reply, String>;
        let (path, handle_request): (String, Handler) = match provider {
            HostedProvider::OpenAi => ("/v1/responses".into(), openai::handle_request),
            HostedProvider::Anthropic => ("/v1/messages".into(), anthropic::handle_request),
            HostedProvider::Gemini => {
                (format!("/v1beta/models/{model_name}:streamGenerateContent"), gemini::handle_request)
            }
        };
        let violations = Arc::<Mutex<Vec<String>>>::default();
        let recorded_violations = violations.clone();
        mock.respond(&path, move |request, request_index| {
            let mut violations = recorded_violations.lock();
            handle_request(request, get_output(request_index - violations.len())).unwrap_or_else(|violation| {
                violations.push(format!("{violation}, in {}", request.text));
                Reply::json(400, json!({ "error": { "type": "invalid_request_error", "message": violation } }))
            })
        });

        let certificate_directory = tempfile::tempdir().unwrap();
        let acceptor = create_tls_acceptor(certificate_directory.path(), &HOST_NAMES, "CA:FALSE");
        let proxy_port = start_tls_proxy(acceptor, &mock.url).await;
        let variables = vec![
            ("HTTPS_PROXY", format!("http://127.0.0.1:{proxy_port}")),
            ("SSL_CERT_FILE", certificate_directory.path().join("cert.pem").display().to_string()),
        ];
        Self { variables, violations, _certificate_directory: certificate_directory }
    }

    /// Also fails for a rejected request that Heddle corrected and sent again.
    #[track_caller]
    pub fn assert_no_violations(&self) {
        assert_eq!(*self.violations.lock(), Vec::<String>::new());
    }
}

/// Returns the proxy's port. The proxy ignores the host that `CONNECT` names, so nothing leaves this machine.
async fn start_tls_proxy(acceptor: TlsAcceptor, mock_url: &str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let mock_address = mock_url.trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(forward_connection(connection, acceptor.clone(), mock_address.clone()));
        }
    });
    port
}

async fn forward_connection(connection: TcpStream, acceptor: TlsAcceptor, mock_address: String) -> std::io::Result<()> {
    let mut connection = BufReader::new(connection);
    while connection.read_line(&mut String::new()).await? > "\r\n".len() {}
    connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut client = acceptor.accept(connection).await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(mock_address).await?).await?;
    Ok(())
}

fn check_header(request: &Request, name: &str, expected: &str) -> Result<(), String> {
    require!(request.headers.get(name).is_some_and(|value| value == expected), "header `{name}` must be `{expected}`");
    Ok(())
}

/// `known_keys` is separated by whitespace.
fn check_keys(object: &Value, known_keys: &str) -> Result<(), String> {
    for key in object.as_object().into_iter().flat_map(|object| object.keys()) {
        require!(known_keys.split_whitespace().any(|known| known == key), "unknown parameter `{key}`");
    }
    Ok(())
}

/// Returns no items for an absent list.
fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `schema` and every schema nested in it.
fn list_subschemas(schema: &Value) -> Vec<&Value> {
    let named = ["properties", "$defs"].into_iter().filter_map(|key| schema[key].as_object()).flatten();
    let children = named.map(|(_, child)| child).chain(get_items(&schema["anyOf"])).chain(schema.get("items"));
    std::iter::once(schema).chain(children.flat_map(list_subschemas)).collect()
}
