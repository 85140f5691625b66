//! `/v1/tokens`.

use axum::Json;
use axum::extract::State;

use super::Shared;
use super::answer::Answer;
use super::extract::Body;
use crate::access::Caller;
use crate::service::TokenRequest;
use crate::service::view::records::UserToken;

pub async fn mint(
    State(api): State<Shared>,
    caller: Caller,
    Body(request): Body<TokenRequest>,
) -> Answer<Json<UserToken>> {
    Ok(Json(api.service.mint(&caller, request)?))
}
