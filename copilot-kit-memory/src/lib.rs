//! Memory for agents.

mod store;
mod stored;

pub use store::Database;
#[cfg(feature = "postgres")]
pub use store::PostgresStore;
#[cfg(feature = "redis")]
pub use store::RedisStore;
pub use stored::UserSummary;
