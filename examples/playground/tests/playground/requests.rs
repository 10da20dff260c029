//! The `.http` files, sent to a playground that has no variable set.

use std::collections::BTreeSet;

use crate::support::*;

/// Fills in `{{host}}` and `{{NAME.response.body.$PATH}}`.
fn filled(text: &str, host: &str, bodies: &Value) -> String {
    let Some((before, rest)) = text.split_once("{{") else { return text.into() };
    let (variable, after) = rest.split_once("}}").unwrap();
    let pointer = format!(
        "/{}",
        variable.replace(".response.body.$", "").replace(['.', '['], "/").replace(']', "")
    );
    let value = if variable == "host" {
        host
    } else {
        crate::support::text(bodies.pointer(&pointer).unwrap())
    };
    [before, value, &filled(after, host, bodies)].concat()
}

#[tokio::test]
async fn every_documented_route_has_a_sample_that_works() {
    let setup = Setup::default().await;
    let playground = setup.start("playground").await;
    for name in ["chat_api", "rag_api", "mcp_server", "mcp_api", "agents_api"] {
        let (api, mut bodies, mut sent) =
            (playground.service(name).await, json!({}), BTreeSet::new());
        let file = std::fs::read_to_string(format!("requests/{name}.http")).unwrap();
        for sample in file.split("\n### ").skip(1) {
            let sample = filled(sample, "", &bodies);
            let (head, body) = sample.split_once("\n\n").unwrap_or((&sample, ""));
            let mut lines = head.lines().skip(1).filter(|line| !line.starts_with('#'));
            let (method, path) = lines.next().unwrap().split_once(' ').unwrap();
            let request =
                api.request(method.parse().unwrap(), path).body(body.replace('\n', "\r\n"));
            let headers = lines.map(|line| line.split_once(": ").unwrap());
            let answer = api
                .send(headers.fold(request, |request, (name, value)| request.header(name, value)))
                .await;
            let is_failed_stream = answer.body.as_str().is_some_and(|stream| {
                stream.contains("\"error\":\"") || stream.contains("\"error\":{")
            });
            assert!(answer.status < 300 && !is_failed_stream, "{sample}\n{answer:?}");
            sent.extend(answer.operation);
            if let Some(name) = head.lines().find_map(|line| line.strip_prefix("# @name ")) {
                bodies[name] = answer.body;
            }
        }
        let paths = api.openapi["paths"].as_object().into_iter().flatten();
        let documented = paths.flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(|method| (method.clone(), path.clone()))
        });
        assert_eq!(sent, documented.collect());
        assert_eq!(sent.is_empty(), name == "mcp_server");
    }
}
