//! An embedding model, played by the mock. It knows a few topics, each by some of its words.

use super::{Gate, Mock, Reply, SETTINGS, Value, json, list};

pub const PATH: &str = "/v1/embeddings";
const TOPICS: [&[&str]; 3] =
    [&["refund", "money back", "cancel"], &["deliver", "parcel", "shipping"], &["kettle", "boil"]];

/// Each text costs 0.000002 USD.
pub fn settings(model: &str) -> String {
    let alias = format!(
        "models:\n  e: {{ provider: openai, model: {model}, base_url: '${{MOCK}}/v1', api_key: embed-key, price: {{ input: 0.02, output: 0 }} }}\n"
    );
    SETTINGS.replace("models:\n", &alias) + "embeddings: { model: e }\n"
}

/// The model `two` has its topics in the opposite order, so that its vectors are nonsense beside another's.
/// It refuses a text of over 500 bytes, or with `REFUSED` in it.
pub fn serve(mock: &Mock) {
    let open = Gate::default();
    open.open();
    serve_holding_documents(mock, &open);
}

/// A passage is sent below its title, and a query is one line.
pub fn serve_holding_documents(mock: &Mock, gate: &Gate) {
    let gate = gate.clone();
    mock.respond(PATH, move |request, _| {
        if list(&request.body["input"])
            .iter()
            .filter_map(Value::as_str)
            .any(|text| text.len() > 500 || text.contains("REFUSED"))
        {
            return Reply::json(400, json!({}));
        }
        let vector = |text: &Value| {
            let text = text.as_str().unwrap().to_lowercase();
            let mut parts: Vec<_> =
                TOPICS.iter().map(|words| f32::from(words.iter().any(|word| text.contains(word)))).collect();
            if request.body["model"] == "two" {
                parts.reverse();
            }
            // What is about none of them points its own way.
            let mut own = fastrand::Rng::with_seed(
                text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(byte.into())),
            );
            parts.extend((0..253).map(|_| (own.f32() - 0.5) / 20.0));
            parts
        };
        let texts = list(&request.body["input"]);
        let data: Value = texts
            .iter()
            .enumerate()
            .rev()
            .map(|(index, text)| json!({ "index": index, "embedding": vector(text) }))
            .collect();
        let reply = Reply::json(200, json!({ "data": data, "usage": { "prompt_tokens": 100 * texts.len() } }));
        if request.text.contains("\\n") { reply.behind(&gate) } else { reply }
    });
}

/// All that the model has been sent.
pub fn texts(mock: &Mock) -> Vec<Value> {
    mock.requests(PATH).iter().flat_map(|request| list(&request.body["input"]).to_vec()).collect()
}
