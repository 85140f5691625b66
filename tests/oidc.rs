//! End users whom an identity provider vouches for.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::approvals::PAYMENT;
use crate::support::*;

on_both_stores!(subjects_of_two_issuers_are_different_users);

async fn start(more: &str) -> App {
    let oidc = format!(r#"  oidc: [{{ issuer: "${{MOCK}}", audience: heddle, workflows: [payment], {more} }}]"#);
    App::with_settings(Store::Sqlite, &format!("{SETTINGS}{KEYS}{oidc}"), &[PAYMENT]).await
}

#[tokio::test]
async fn keys_rotate_without_a_restart_and_forgeries_do_not_flood_the_issuer() {
    let app = start("tenant: acme").await;
    let [old, new, unknown] = ["old", "new", "unknown"].map(|id| Issuer::new(app.mock(), id));
    let call = async |issuer: &Issuer| app.with_key(&issuer.token(json!({}))).get("/v1/threads").await;
    call(&old).await.expect_problem(503, "issuer_unavailable");

    old.publish(app.mock());
    wait_until("the first key", async || call(&old).await.code == 200).await;
    new.publish(app.mock());
    wait_until("the new key", async || call(&new).await.code == 200).await;
    call(&old).await.expect_problem(401, "unauthenticated");

    app.mock().on("/keys", [Reply::json(500, json!({}))]);
    let before = app.mock().count("/keys");
    for _ in 0..50 {
        call(&unknown).await.expect(401);
    }
    assert!(app.mock().count("/keys") - before < 10);
    wait_until("a failed fetch", async || call(&unknown).await.code == 401 && app.mock().count("/keys") > before).await;
    call(&new).await.expect(200);
}

#[tokio::test]
async fn claims_name_the_user_and_the_tenant_and_each_is_checked() {
    let app = start("tenant_claim: org, user_claim: email").await;
    let (issuer, now) = (Issuer::new(app.mock(), "one"), jiff::Timestamp::now().as_second());
    issuer.publish(app.mock());
    let token = |mut changes: Value| {
        for (claim, value) in [("org", "acme"), ("email", "a@example.com")] {
            changes.as_object_mut().unwrap().entry(claim).or_insert(value.into());
        }
        issuer.token(changes)
    };
    app.with_key(&token(json!({ "aud": ["else", "heddle"], "roles": ["admin"] }))).run("t", "payment", json!({})).await;
    assert_eq!(app.with_key("dana-key").status("t").await["user_id"], "a@example.com");
    app.with_key(&token(json!({ "org": "other" }))).get("t/status").await.expect(404);

    let faults = json!([
        { "aud": "else" }, { "aud": null }, { "iss": "https://evil.example" }, { "exp": null }, { "exp": now - 30 },
        { "nbf": now + 600 }, { "org": null }, { "org": "" }, { "email": null },
    ]);
    let good = token(json!({}));
    // Its claims with no signature, under the headers {"alg":"none"} and {"alg":"HS256"}.
    let unsigned = ["eyJhbGciOiJub25lIn0", "eyJhbGciOiJIUzI1NiJ9"]
        .map(|header| format!("{header}.{}.", good.split('.').nth(1).unwrap()));
    for bad in list(&faults).iter().cloned().map(token).chain(unsigned) {
        app.with_key(&bad).get("t/status").await.expect_problem(401, "unauthenticated");
    }
}

async fn subjects_of_two_issuers_are_different_users(store: Store) {
    let build_settings = |second_entry: &str| {
        let first_entry = r#"{ issuer: "${MOCK}", audience: heddle, workflows: [payment] }"#;
        format!("{SETTINGS}{KEYS}  oidc: [{first_entry}, {second_entry}]")
    };
    let mut app = App::with_settings(store, &build_settings(""), &[PAYMENT]).await;
    let partner_mock = Mock::start().await;
    let original = Issuer::new(app.mock(), "one");
    let partner = Issuer::new(&partner_mock, "one");
    original.publish(app.mock());
    partner.publish(&partner_mock);
    app.with_key(&original.token(json!({}))).run("t", "payment", json!({})).await;

    let partner_keys = format!(r#"issuer: "{}", audience: heddle, workflows: [payment]"#, partner_mock.url);
    app.setup.project.write("heddle.yaml", build_settings(&format!("{{ {partner_keys} }}")));
    check_project(app.setup.project.path()).expect(1, &["set a `user_prefix`"]);
    app.setup.project.write("heddle.yaml", build_settings(&format!("{{ {partner_keys}, user_prefix: 'partner:' }}")));
    app.crash_and_restart().await;

    assert_eq!(app.with_key(&original.token(json!({}))).status("t").await["user_id"], "alice");
    let partner_user = app.with_key(&partner.token(json!({})));
    partner_user.get("t/status").await.expect(404);
    assert_eq!(partner_user.run("u", "payment", json!({})).await["user_id"], "partner:alice");
    let problem = app.with_key(&original.token(json!({ "sub": "partner:alice" }))).get("u/status").await.expect(401);
    assert_mentions(&problem["detail"], "`user_prefix` of another issuer");
}

#[tokio::test]
async fn cognito_access_token_names_its_audience_in_client_id() {
    let app = start("tenant: acme").await;
    let issuer = Issuer::new(app.mock(), "one");
    issuer.publish(app.mock());
    for (claims, expected_status) in [
        (json!({ "aud": null, "token_use": "access", "client_id": "heddle" }), 200),
        (json!({ "aud": null, "token_use": "access", "client_id": "other" }), 401),
        (json!({ "aud": null, "client_id": "heddle" }), 401),
        (json!({ "aud": "other", "token_use": "access", "client_id": "heddle" }), 401),
    ] {
        app.with_key(&issuer.token(claims)).get("/v1/threads").await.expect(expected_status);
    }
}

#[tokio::test]
async fn es512_signature_is_verified() {
    let app = start("jwks_url: '${MOCK}/keys'").await;
    let [published_key, other_key] =
        [(); 2].map(|()| EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap());
    // An uncompressed point is the byte 4, then two coordinates of 66 bytes.
    let (x, y) = published_key.public_key().as_ref()[1..].split_at(66);
    let jwk = json!({ "kty": "EC", "crv": "P-521", "alg": "ES512", "x": URL_SAFE_NO_PAD.encode(x), "y": URL_SAFE_NO_PAD.encode(y) });
    app.mock().on("/keys", [Reply::json(200, json!({ "keys": [jwk] }))]);
    let expiry = jiff::Timestamp::now().as_second() + 600;
    let claims = json!({ "iss": app.mock().url, "aud": "heddle", "sub": "alice", "exp": expiry });
    let message = [json!({ "alg": "ES512" }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    for (key, expected_status) in [(published_key, 200), (other_key, 401)] {
        let signature = URL_SAFE_NO_PAD.encode(key.sign(&SystemRandom::new(), message.as_bytes()).unwrap());
        app.with_key(&format!("{message}.{signature}")).get("/v1/threads").await.expect(expected_status);
    }
}
