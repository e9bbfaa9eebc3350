# docs/mcp.md gives the reasons. A scenario that passes must leave this list.
client:
  - auth/2025-03-26-oauth-metadata-backcompat
  - auth/basic-cimd
  - auth/client-credentials-basic
  - auth/client-credentials-jwt
  - auth/cross-app-access-complete-flow
