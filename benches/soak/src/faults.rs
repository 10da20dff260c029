//! The things that break during the load, one after another.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::{Change, Key};
use copilot_kit_core::testing::Step;
use copilot_kit_mcp::McpServer;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::ensure;
use crate::load::Tally;

const OUTAGE: Duration = Duration::from_millis(1500);
/// Turns that must be answered between two faults.
const RECOVERY: usize = 30;

pub(crate) async fn serve_mcp(port: u16) -> Result<()> {
    McpServer::new("soak")
        .tool(tool("remote", "", async |()| "pong"))
        .listen(([127, 0, 0, 1], port))
        .await
}

pub(crate) struct Faults {
    model: Arc<Mutex<Option<Step>>>,
    mcp_port: u16,
    mcp: Child,
    filler: PathBuf,
}

impl Faults {
    pub(crate) fn start(disk: &Path) -> Result<Self> {
        let mcp_port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        Ok(Self {
            model: Arc::default(),
            mcp_port,
            mcp: start_mcp(mcp_port)?,
            filler: disk.join("filler"),
        })
    }

    pub(crate) fn mcp_url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.mcp_port)
    }

    /// What the model does in place of answering, while it is broken.
    pub(crate) fn of_the_model(&self) -> Arc<Mutex<Option<Step>>> {
        self.model.clone()
    }

    pub(crate) async fn inflict(&mut self, copilots: &[Copilot], tally: &Tally) -> Result<()> {
        let after_recovery = async |fault: &str| {
            let (enough, start) =
                (tally.answered.load(Ordering::Relaxed) + RECOVERY, Instant::now());
            while tally.answered.load(Ordering::Relaxed) < enough {
                ensure(start.elapsed().as_secs() < 180, || {
                    format!("no turns were answered before: {fault}")
                })?;
                sleep(Duration::from_millis(50)).await;
            }
            println!("fault: {fault}");
            Ok::<_, Error>(())
        };
        after_recovery("kill the runtimes").await?;
        for copilot in copilots {
            Command::new("sh")
                .args(["-c", &format!("kill -KILL {}", copilot.check().await?.pid)])
                .status()
                .await?;
        }
        // The script that owns these servers reads the line, and answers when they are back.
        let mut script = BufReader::new(tokio::io::stdin()).lines();
        for server in ["restart Redis", "restart PostgreSQL"] {
            after_recovery(server).await?;
            script.next_line().await?.ok_or(Error::other("the script has ended"))?;
        }
        after_recovery("restart the MCP server").await?;
        self.mcp.kill().await?;
        sleep(OUTAGE).await;
        self.mcp = start_mcp(self.mcp_port)?;

        for (fault, step) in [
            ("the model answers 429", Step::error(429, "", "slow down").retry_after(600)),
            ("the model answers 500", Step::error(500, "", "oops")),
            ("the model stalls", Step::text("half").stall()),
            ("the model cuts its stream", Step::text("half").cut()),
        ] {
            after_recovery(fault).await?;
            *self.model.lock() = Some(step);
            sleep(OUTAGE).await;
            *self.model.lock() = None;
        }
        after_recovery("fill the data disk").await?;
        let mut filler = std::fs::File::create(&self.filler)?;
        let is_full = (0..1 << 16).any(|_| filler.write_all(&[0; 4096]).is_err());
        // SQLite's log has room of its own, so use that up too.
        let (store, mut is_refused) = (copilots[0].store()?, false);
        for n in 0..5000 {
            let write = Change::new().put(
                Key::new(&Owner::default(), "filler", n.to_string()),
                "x".repeat(4096),
                None,
            );
            is_refused = store.apply(write).await.is_err();
            if is_refused {
                break;
            }
        }
        sleep(OUTAGE).await;
        drop(filler);
        std::fs::remove_file(&self.filler)?;
        ensure(is_full && is_refused, || "the data disk is too large to fill".into())?;
        after_recovery("none").await
    }
}

fn start_mcp(port: u16) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command
        .args(["mcp", &port.to_string()])
        .stdin(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()?)
}
