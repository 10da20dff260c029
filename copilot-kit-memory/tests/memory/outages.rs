//! Servers that go away, and servers behind TLS, through a relay on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::{Change, Key, Store};
use copilot_kit_memory::Database;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_native_tls::{TlsAcceptor, native_tls};

use crate::support::{Place, child};

#[derive(Default)]
struct Relay {
    is_down: AtomicBool,
    cut: Notify,
}

impl Relay {
    /// Returns it, and the URL of `place` through it.
    async fn to(place: &Place, tls: Option<TlsAcceptor>) -> (Arc<Self>, String) {
        let server = place.url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = place.url.replace(&server, &listener.local_addr().unwrap().to_string());
        let (relay, is_postgres) = (Arc::new(Self::default()), url.starts_with("postgres"));
        let this = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (this, passing) =
                    (this.clone(), pass(client, server.clone(), tls.clone(), is_postgres));
                if !this.is_down.load(Ordering::SeqCst) {
                    tokio::spawn(async move {
                        tokio::select! { _ = passing => {}, () = this.cut.notified() => {} }
                    });
                }
            }
        });
        (relay, url)
    }

    fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
        self.cut.notify_waiters();
    }
}

async fn pass(
    mut client: TcpStream,
    server: String,
    tls: Option<TlsAcceptor>,
    is_postgres: bool,
) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let Some(tls) = tls else {
        return Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?);
    };
    if is_postgres {
        // Its client asks for TLS first, in eight bytes.
        client.read_u64().await?;
        client.write_all(b"S").await?;
    }
    let mut client = tls.accept(client).await.map_err(Error::other)?;
    Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

fn append(entry: &str) -> Change {
    Change::new().append(Key::new(&Owner::user("u"), "log", "a"), entry)
}

async fn entries(store: &Database) -> Result<Vec<String>> {
    store.read(&Key::new(&Owner::user("u"), "log", "a"), 0, 9).await
}

#[tokio::test]
async fn a_store_that_is_down_says_so_and_the_next_call_reconnects() -> Result<()> {
    for place in [Place::redis().await, Place::postgres().await] {
        let (relay, url) = Relay::to(&place, None).await;
        let store = Database::open(&url).await?;
        store.apply(append("before")).await?;
        relay.set_down(true);
        tokio::task::yield_now().await;
        for error in [
            store.apply(append("during")).await.unwrap_err(),
            entries(&store).await.unwrap_err(),
            Database::open(&url).await.unwrap_err(),
        ] {
            assert!(matches!(error.kind(), ErrorKind::Unavailable { .. }), "{error}");
        }
        relay.set_down(false);
        store.apply(append("after")).await?;

        // A connection that was closed while it was idle costs no call.
        relay.set_down(false);
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
        store.apply(append("later")).await?;
        assert_eq!(entries(&store).await?, ["before", "after", "later"]);
    }
    Ok(())
}

/// OpenSSL takes the certificates to trust from a variable, so a child process connects.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn tls_urls_work_and_check_the_certificate() -> Result<()> {
    if let Ok(url) = std::env::var("TLS_URL") {
        return Database::open(url).await?.apply(append("over TLS")).await.map(drop);
    }
    let folder = tempfile::tempdir()?;
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
            .split(' '),
    );
    openssl.args(["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]);
    assert!(openssl.current_dir(folder.path()).output()?.status.success());
    let [cert, key] = ["cert", "key"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    let identity = native_tls::Identity::from_pkcs8(&cert, &key).unwrap();
    let tls = TlsAcceptor::from(native_tls::TlsAcceptor::new(identity).unwrap());

    for place in [Place::redis().await, Place::postgres().await] {
        let (_relay, url) = Relay::to(&place, Some(tls.clone())).await;
        let url = url
            .strip_prefix("redis:")
            .map_or(format!("{url}?sslmode=verify-full"), |rest| format!("rediss:{rest}"));
        let untrusted = Database::open(&url).await.unwrap_err();
        assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
        let ended = child("TLS_URL", &url)
            .env("SSL_CERT_FILE", folder.path().join("cert"))
            .output()
            .await?;
        assert!(ended.status.success(), "{ended:?}");
        assert_eq!(entries(&place.open().await).await?, ["over TLS"]);
    }
    Ok(())
}
