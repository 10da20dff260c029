//! The stores themselves.

use copilot_kit_core::Result;
use copilot_kit_core::testing::check_store;
use copilot_kit_memory::Database;

use crate::support::url;

#[tokio::test]
async fn redis_keeps_the_contract() -> Result<()> {
    check_store(|| Database::open(url("TEST_REDIS_URL"))).await
}

#[tokio::test]
async fn postgres_keeps_the_contract() -> Result<()> {
    check_store(|| Database::open(url("TEST_DATABASE_URL"))).await
}
