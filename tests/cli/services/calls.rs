//! HTTP services, commands and MCP servers as they really behave.
