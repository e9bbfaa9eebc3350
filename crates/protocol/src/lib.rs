//! Requests, notifications, views and the client.
