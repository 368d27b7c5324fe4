"""Gets access tokens from an OAuth provider, for the connections that have `oauth2`."""
