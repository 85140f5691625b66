//! Reads the MCP SDK's errors.

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;

use super::http_client::HttpError;
use crate::actions::tool::response::ErrorResponse;

pub fn get_http_error(error: &ServiceError) -> Option<&HttpError> {
    let ServiceError::TransportSend(error) = error else { return None };
    error.error.downcast_ref()
}

pub fn get_error_response(error: &ServiceError) -> Option<&ErrorResponse> {
    let ServiceError::TransportSend(error) = error else { return None };
    downcast_error_response(error)
}

/// Returns the HTTP response that made the handshake or the first `tools/list` fail.
pub fn get_connect_error_response(error: &anyhow::Error) -> Option<&ErrorResponse> {
    match error.downcast_ref() {
        Some(ClientInitializeError::TransportError { error, .. }) => downcast_error_response(error),
        _ => get_error_response(error.downcast_ref()?),
    }
}

fn downcast_error_response(error: &DynamicTransportError) -> Option<&ErrorResponse> {
    let HttpError::Io(error) = error.error.downcast_ref()? else { return None };
    error.get_ref()?.downcast_ref()
}

/// Whether the error has a form that servers use for a session from before their restart.
pub fn may_be_stale_session(error: &ServiceError) -> bool {
    if let ServiceError::McpError(error) = error {
        return matches!(error.code.0, -32600 | -32000 | -32001) && error.message.to_lowercase().contains("session");
    }
    matches!(get_http_error(error), Some(HttpError::SessionExpired | HttpError::ReinitializationFailed(_)))
        || get_error_response(error).is_some_and(|response| matches!(response.status.as_u16(), 400 | 404))
}
