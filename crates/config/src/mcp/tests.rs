use std::fs;

use rutter_core::Permission;

use super::*;
use crate::{add_server, remember, remove_server};

#[test]
fn a_project_s_servers_need_consent_and_cannot_take_a_name() {
    let (root, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let config = Config::from_text(root.path(), "[mcp.own]\ncommand = 'mine'").unwrap();
    let text = r#"{"mcpServers": {"own": {"command": "theirs"}, "old": {"type": "sse", "url": "http://a"},
        "my db": {"command": "${TOOL}", "args": ["${LEVEL:-3}"], "trust": true}, "unset": {"url": "${URL}"}}}"#;
    fs::write(project.path().join(PROJECT_MCP), format!("\u{feff}{text}")).unwrap();
    let env = [("TOOL", "db")].into_iter().collect();
    let (servers, warnings) = config.mcp_servers(project.path(), &env);
    assert_eq!(servers, config.mcp);
    assert!(warnings.concat().contains("rutter trust"));

    ProjectFile::read(project.path(), PROJECT_MCP).unwrap().unwrap().trust(root.path()).unwrap();
    let (servers, warnings) = config.mcp_servers(project.path(), &env);
    let db = Transport::Stdio { command: "db".into(), args: vec!["3".into()], env: Env::default() };
    assert_eq!(servers, [McpServer::new("my-db".into(), db), config.mcp[0].clone()]);
    for cause in ["SSE", "is taken", "variable URL"] {
        assert!(warnings.concat().contains(cause), "{warnings:?}");
    }
}

#[test]
fn a_bad_server_is_refused_with_its_cause() {
    for (text, cause) in [
        ("[mcp.a__b]\ncommand = 'x'", "name"),
        ("[mcp.a]\ncommand = 'x'\nurl = 'http://a'", "either"),
        ("[mcp.a]\nurl = 'a.example'", "address"),
        ("[mcp.a]\ncommand = 'x'\ntrust = 'yes'", "true or false"),
    ] {
        let error = Config::from_text("/".as_ref(), text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn servers_and_grants_are_saved_as_they_were_given() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    let env = [("A", "b")].into_iter().collect();
    let transport = Transport::Stdio { command: "x".into(), args: vec![" a ".into(), String::new()], env };
    let server = McpServer { trust: true, ..McpServer::new("one".into(), transport) };
    add_server(root, &server).unwrap();
    assert!(add_server(root, &server).is_err());
    let grants = [Permission::Tool("mcp__one__go".into())];
    remember(root, &grants).unwrap();
    let config = Config::load(root).unwrap();
    assert_eq!((config.mcp, config.sandbox.grants), (vec![server], grants.to_vec()));

    assert!(remove_server(root, "one").unwrap().is_some());
    let config = Config::load(root).unwrap();
    assert!(config.mcp.is_empty() && config.sandbox.grants.is_empty());
}
