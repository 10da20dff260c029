//! Runs the examples as a user would, on the stand-in model.

#![allow(clippy::unwrap_used)]

use std::fs;

use examples_support::harness::{example, output};
use tempfile::{TempDir, tempdir};

fn handbook() -> TempDir {
    let folder = tempdir().unwrap();
    let hours = "# Shop\n\n## Hours\n\nThe shop opens at nine on weekdays.\n";
    fs::write(folder.path().join("hours.md"), hours).unwrap();
    fs::write(folder.path().join("returns.txt"), "Returns are free for thirty days.").unwrap();
    fs::write(folder.path().join("logo.png"), b"\x89PNG\0\0").unwrap();
    folder
}

#[tokio::test]
async fn ask_answers_from_a_folder_and_from_a_file() {
    let (data, folder) = (tempdir().unwrap(), handbook());
    for path in [folder.path().to_owned(), folder.path().join("hours.md")] {
        let mut ask = example("ask", data.path()).unwrap();
        let printed = output(ask.arg(path).arg("When does the shop open?"), "").await.unwrap();
        let (answer, sources) = printed.split_once("Sources:").unwrap();
        assert!(answer.contains("opens at nine"), "{printed}");
        assert!(sources.contains("[1] hours.md:5 (Shop > Hours)"), "{printed}");
    }
}

#[tokio::test]
async fn ask_answers_on_keywords_when_the_model_cannot_be_fetched() {
    let (data, cache, folder) = (tempdir().unwrap(), tempdir().unwrap(), handbook());
    let hub = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut ask = example("ask", data.path()).unwrap();
    ask.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    ask.env("COPILOT_CLI_PATH", copilot_kit_core::install_runtime().await.unwrap());
    ask.env("COPILOT_KIT_CACHE_DIR", cache.path()).env("NO_PROXY", "127.0.0.1");
    tokio::spawn(async move { while hub.accept().await.is_ok() {} });

    let ended = ask.arg(folder.path()).arg("Are returns free?").output().await.unwrap();
    let [out, notices] = [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(ended.status.success(), "{notices}");
    assert!(out.contains("[1] returns.txt:1"), "{out}");
    assert!(notices.contains("keywords only") && notices.contains("Skipped logo.png"), "{notices}");
}

#[tokio::test]
async fn ask_names_what_is_wrong() {
    let (data, empty) = (tempdir().unwrap(), tempdir().unwrap());
    let empty = empty.path().to_str().unwrap();
    let cases = [
        (vec!["docs"], "usage"),
        (vec!["no/such/folder", "Why?"], "no/such/folder"),
        (vec![empty, "Why?"], "holds no files"),
    ];
    for (arguments, cause) in cases {
        let error = output(example("ask", data.path()).unwrap().args(arguments), "").await;
        assert!(error.as_ref().unwrap_err().to_string().contains(cause), "{error:?}");
    }
}

#[tokio::test]
async fn the_small_examples_print_their_results() {
    let (data, home) = (tempdir().unwrap(), tempdir().unwrap());
    fs::create_dir(home.path().join("docs")).unwrap();
    fs::write(home.path().join("docs/files.md"), "You can index PDF files.").unwrap();
    fs::write(home.path().join("README.md"), "Read me.").unwrap();
    let run = async |name| {
        output(example(name, data.path()).unwrap().current_dir(&home), "").await.unwrap()
    };
    assert!(run("cited_answer").await.contains("[1] files.md:1"));
    assert_eq!(run("file_text").await, "Read me.\n");
    let found = run("tenants").await;
    assert!(found.contains("30 days") && found.contains("five days") && !found.contains("90"));
}
