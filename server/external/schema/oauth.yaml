# The answers of the OAuth 2.0 endpoints. The Matrix spec has no schemas for them, and refers to RFCs 6749, 7009, 7517, 7591 and 8628.
error:
  type: object
  required: [error]
  properties:
    error:
      enum: [invalid_request, invalid_client, invalid_grant, unauthorized_client, unsupported_grant_type, invalid_scope,
        authorization_pending, access_denied, expired_token, invalid_redirect_uri, invalid_client_metadata,
        server_error, temporarily_unavailable]
    error_description: { type: string }
token:
  type: object
  required: [access_token, token_type, expires_in, refresh_token, scope]
  properties:
    token_type: { const: Bearer }
    expires_in: { type: integer, minimum: 1 }
  additionalProperties: { type: string }
register:
  type: object
  required: [client_id]
  properties:
    client_id: { type: string }
device:
  type: object
  required: [device_code, user_code, verification_uri, expires_in]
  properties:
    expires_in: { type: integer, minimum: 1 }
    interval: { type: integer, minimum: 1 }
  additionalProperties: { type: string }
revoke:
  type: object
keys:
  type: object
  required: [keys]
  properties:
    keys: { type: array, items: { type: object, required: [kty] } }
