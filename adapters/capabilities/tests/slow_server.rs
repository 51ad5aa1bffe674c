//! Tests an MCP server that takes longer to start than the MCP library waits for discovery.

#![cfg(test)]
#![cfg(unix)]

use serde_json::{Map, Value};
use stipule_capabilities::{BindingEnvironment, McpServer, McpTransport, Program};
use stipule_plan::expression::Expression;
use stipule_source::{Excerpt, Source};
use stipule_support::Redactor;

/// As the Python SDK's servers do, this rejects `initialize` once it has been sent a discovery.
const SERVER: &str = r#"
sleep 11
while read -r request; do
  id=$(echo "$request" | sed 's/.*"id":\([0-9]*\).*/\1/')
  case $request in
    *'"server/discover"'*)
      answer='"result": {"resultType": "complete", "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"}' ;;
    *'"tools/list"'*)
      answer='"result": {"resultType": "complete", "ttlMs": 0, "cacheScope": "private",
        "tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}' ;;
    *)
      answer='"error": {"code": -32022, "message": "initialize is not accepted"}' ;;
  esac
  echo "{\"jsonrpc\": \"2.0\", \"id\": $id, $answer}" | tr -d '\n'
  echo
done
"#;

fn word(text: &str) -> Expression {
    Expression::embedded(Excerpt::of(&Source::new("test", text))).unwrap()
}

#[tokio::test]
async fn a_server_that_starts_slowly_is_not_taken_for_an_older_one() {
    let program = Program {
        words: vec![word("sh"), word("-c"), word(SERVER)],
        env: None,
        folder: ".".into(),
    };
    let environment = BindingEnvironment::new(Map::new(), &Value::Null, &Redactor::default());
    let server = McpServer::new("slow", McpTransport::Stdio(program), &environment);

    let finding = server.probe().await.unwrap();

    assert_eq!(finding, "it is reachable; tools: echo");
}
