//! `mcp.json` files.

use std::path::Path;

use crate::support::*;

fn read(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<McpServers> {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    McpServers::read_with(path, |name| match name {
        "API_KEY" => Some("k-1".into()),
        "SCRIPT" => Some(clients("fickle.mjs").to_str().unwrap().into()),
        _ => None,
    })
}

fn listed(servers: McpServers) -> Vec<String> {
    servers.into_iter().map(|server| server.name().into()).collect()
}

#[tokio::test]
async fn a_file_of_vs_code() {
    let (mock, folder) = (Mock::new(json!(["a"])).await, tempdir().unwrap());
    let project = folder.path().canonicalize().unwrap();
    std::fs::write(project.join(".env"), "\u{feff}# keys\r\nSAVED=\"a b\"\r\nPORT=1\r\n").unwrap();
    let file = r#"{
        // VS Code asks for these.
        "inputs": [{ "id": "api-key", "password": true }, { "id": "region", "default": "eu" }],
        "servers": {
            "crm": { "type": "http", "url": "URL?r=${input:region}", "headers": { "X-Key": "${input:api-key}" } },
            /* A child. */
            "local": {
                "command": "node",
                "args": ["${env:SCRIPT}", "${workspaceFolder}/docs", 3],
                "envFile": "${workspaceFolder}/.env",
                "env": { "PORT": 80, "UNSET": null },
            },
        },
    }"#;
    let servers = read(&project, ".vscode/mcp.json", file.replace("URL", &mock.url)).unwrap();
    let servers = servers.await.unwrap();
    let first = &mock.seen("")[0];
    assert_eq!((first.uri.query(), first.header("x-key")), (Some("r=eu"), Some("k-1")));
    let about = call_json(servers.get("local").unwrap(), "about").await;
    assert_eq!(
        (&about["cwd"], &about["args"]),
        (&json!(project), &json!([project.join("docs"), "3"]))
    );
    assert_eq!((&about["env"]["SAVED"], &about["env"]["PORT"]), (&json!("a b"), &json!("80")));
    assert_eq!(names(&servers.map(|server| server.allow(["a", "pids"]))).await, ["a", "pids"]);
}

#[tokio::test]
async fn files_of_claude_and_the_copilot_cli() {
    let env = json!({ "A": "${API_KEY}", "B": "${NOPE:-b}", "C": "$API_KEY", "D": "pa$WORD" });
    let file = json!({ "mcpServers": {
        "local": { "type": "local", "command": "node", "args": ["${SCRIPT}"], "env": env, "tools": ["about"], "timeout": 90000 },
        "off": { "command": "no-such-program", "disabled": true },
    } });
    let folder = tempdir().unwrap();
    let servers = read(folder.path(), ".copilot/mcp-config.json", file.to_string()).unwrap();
    assert_eq!(names(&servers).await, ["about"]);
    let about = call_json(servers.get("local").unwrap(), "about").await;
    assert_eq!(
        ["A", "B", "C", "D"].map(|name| &about["env"][name]),
        ["k-1", "b", "k-1", "pa$WORD"]
    );
    assert_eq!(about["cwd"], json!(std::env::current_dir().unwrap()));
}

#[tokio::test]
async fn an_env_file_is_read_as_vs_code_reads_it() {
    let folder = tempdir().unwrap();
    let lines = r#"
        A=pa$WORD${HOME}
        export B = C:\Users\me and you # a comment
        C="two\nlines # 1" # "a comment"
        D='\n'
        E= # none
    "#;
    std::fs::write(folder.path().join(".env"), lines).unwrap();
    let entry = json!({ "command": "node", "args": ["${SCRIPT}"], "envFile": ".env" });
    let servers = || read(folder.path(), ".mcp.json", json!({ "a": entry }).to_string()).unwrap();
    let about = call_json(servers().get("a").unwrap(), "about").await;
    assert_eq!(
        ["A", "B", "C", "D", "E"].map(|name| &about["env"][name]),
        ["pa$WORD${HOME}", r"C:\Users\me and you", "two\nlines # 1", r"\n", ""]
    );
    std::fs::write(folder.path().join(".env"), "A=1\nB=\"secret").unwrap();
    assert!(failure(&servers()).await.ends_with("line 2 is not NAME=value"));
}

#[test]
fn claudes_own_file_gives_this_projects_servers_first() {
    let (on, off) = (json!({ "command": "x" }), json!({ "command": "x", "disabled": true }));
    let here = std::env::current_dir().unwrap().to_str().unwrap().to_owned();
    let file = json!({
        "mcpServers": { "everywhere": on, "both": on, "hidden": on },
        "projects": {
            here: { "mcpServers": { "both": on, "hidden": off, "local": on } },
            "elsewhere": { "mcpServers": { "other": on } },
        },
    });
    let servers = read(tempdir().unwrap().path(), ".claude.json", file.to_string()).unwrap();
    assert_eq!(listed(servers), ["both", "local", "everywhere"]);
}

#[test]
fn every_layout_and_encoding_gives_the_same_servers() {
    let (folder, entry) = (tempdir().unwrap(), "{\r\n\"né\": { \"command\": \"x\" }\r\n}");
    let plain = format!("{{ \"mcpServers\": {entry} }}");
    let utf16 =
        Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    let settings = format!("{{ \"mcp\": {{ \"servers\": {entry} }} }}");
    for content in [utf16, format!("\u{feff}{plain}").into(), settings.into(), entry.into()] {
        assert_eq!(listed(read(folder.path(), "mcp.json", content).unwrap()), ["né"]);
    }
}

#[tokio::test]
async fn a_fault_names_its_cause_and_spares_the_other_servers() {
    let folder = tempdir().unwrap();
    let read = |content: &[u8]| read(folder.path(), "mcp.json", content);
    assert_has(read(b"{\n\"servers\": {\n\"a\" 1").unwrap_err(), "line 3");
    assert_has(read(b"{ \"server\": {} }").unwrap_err(), "no object `servers` or `mcpServers`");
    assert_has(read(b"{ \"servers\": { \"\xe9\": {} } }").unwrap_err(), "save it as UTF-8");
    assert_has(read("[".repeat(100_000).as_bytes()).unwrap_err(), "mcp.json");
    assert_has(McpServers::read("no-such.json").unwrap_err(), "cannot read no-such.json");

    let mock = Mock::new(json!(["a"])).await;
    for (entry, cause) in [
        (json!({ "type": "sse", "url": mock.url }), "its type `sse` is not supported"),
        (json!({ "url": mock.url, "headers": { "k": "${input:pat}" } }), "needs the variable PAT"),
        (json!({ "command": "node", "args": "secret" }), "`args` must be a list"),
        (json!({ "command": "node", "envFile": "no-such.env" }), "no-such.env cannot be read"),
        (json!({ "url": mock.url, "timeout": "soon" }), "`timeout` must be a number"),
        (json!({ "url": mock.url, "timeout": 60 }), "milliseconds, 1000 or more"),
        (json!({ "uri": mock.url }), "neither `command` nor `url`"),
    ] {
        let file =
            json!({ "servers": { "good": { "url": mock.url, "timeout": "90000" }, "bad": entry } });
        let servers = read(file.to_string().as_bytes()).unwrap();
        let error = failure(&servers).await;
        assert!(
            error.contains("`bad`") && error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
        assert_eq!(names(servers.get("good").unwrap()).await, ["a"]);
    }
}
