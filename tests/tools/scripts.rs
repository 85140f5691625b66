//! Scripts return exact numbers and dates, or fail.

use crate::support::*;

on_both_stores!(script_keeps_64_bit_integers);

/// Runs each script as a workflow of its own, with `input` as `state.input`. Returns the status documents.
async fn run_scripts(store: Store, scripts: &[&str], input: Value) -> Vec<Value> {
    let build_workflow = |(index, script): (usize, &&str)| {
        let node = json!({ "script": script, "set": { "output": "{{ result }}" } });
        format!(
            "name: w{index}\nstate: {{ input: {{ input: optional }}, output: {{}} }}\nstart: a\nnodes: {{ a: {node} }}"
        )
    };
    let workflows: Vec<_> = scripts.iter().enumerate().map(build_workflow).collect();
    let app = App::start(store, &workflows.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let mut statuses = Vec::new();
    for name in (0..scripts.len()).map(|index| format!("w{index}")) {
        statuses.push(app.run(&name, &name, json!({ "input": input })).await);
    }
    statuses
}

async fn assert_outputs(store: Store, input: Value, cases: &[(&str, Value)]) {
    let scripts: Vec<_> = cases.iter().map(|(script, _)| *script).collect();
    for (status, (script, expected)) in run_scripts(store, &scripts, input).await.iter().zip(cases) {
        assert_eq!(&status["state"]["output"], expected, "{script}: {}", status["error"]);
    }
}

async fn script_keeps_64_bit_integers(store: Store) {
    let input = json!([7300000000000000123_u64, u64::MAX, i64::MIN, 9007199254740991_u64, 1e18, 1e20, 0.1]);
    let cases = [
        ("return state.input.filter(() => true)", input.clone()),
        ("return state.input[0] + 1n", json!(7300000000000000124_u64)),
        ("return JSON.stringify({ id: state.input[0] })", json!(r#"{"id":7300000000000000123}"#)),
        ("return JSON.parse('[9400111899223344556677]')", json!(["9400111899223344556677"])),
        ("return JSON.parse('[1e3]', (key, value) => key ? value + 1 : value)", json!([1001])),
    ];
    assert_outputs(store, input, &cases).await;
}

#[tokio::test]
async fn script_converts_time_zones_and_sorts_alphabetically() {
    let cases = [
        ("return toZonedISOString('2027-03-04T20:00:00Z', 'Asia/Tokyo')", json!("2027-03-05T05:00:00.000+09:00")),
        (
            "return toZonedISOString(new Date('2027-07-01T00:00Z'), 'America/New_York')",
            json!("2027-06-30T20:00:00.000-04:00"),
        ),
        (
            "return ['Zoe', 'Émile', 'Adam', 'adam'].sort((a, b) => a.localeCompare(b))",
            json!(["adam", "Adam", "Émile", "Zoe"]),
        ),
        ("return new Date(2027, 10, 24).toLocaleDateString('en-US')", json!("11/24/2027")),
        ("return [1, 2].toLocaleString()", json!("1,2")),
    ];
    assert_outputs(Store::Sqlite, Value::Null, &cases).await;
}

#[tokio::test]
async fn script_fails_instead_of_returning_a_wrong_value() {
    let cases = [
        ("return Number('7300000000000000123')", "may have been rounded"),
        ("return new Date().toLocaleDateString('en-US', { timeZone: 'Asia/Tokyo' })", "Asia/Tokyo"),
        ("return (1234.5).toLocaleString('de-DE')", "de-DE"),
        ("return 'a2'.localeCompare('a10', undefined, { numeric: true })", "numeric"),
        ("return toZonedISOString(0, 'Asia/Tokio')", "Asia/Tokio"),
        ("return { due: new Date('soon') }", "invalid Date"),
        ("return [Promise.resolve(1)]", "promise"),
    ];
    let statuses = run_scripts(Store::Sqlite, &cases.map(|(script, _)| script), Value::Null).await;
    for (status, (script, cause)) in statuses.iter().zip(cases) {
        assert_eq!(status["error"]["code"], "script_error", "{script}");
        assert_mentions(&status["error"]["message"], cause);
    }
}
