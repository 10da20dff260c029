//! An answer as a Rust value, with a check of our own.

use copilot_kit_core::prelude::*;

#[derive(Debug, Deserialize, JsonSchema)]
struct Booking {
    city: String,
    nights: u32,
}

#[tokio::main]
async fn main() -> Result<()> {
    let agent = examples_support::copilot().await?.agent("You take hotel bookings.");
    let booking = agent
        .extract::<Booking>("We would like 3 nights in Lisbon, please.")
        .check(|booking| if booking.nights > 0 { Ok(()) } else { Err("no nights".into()) })
        .await?;
    println!("{} nights in {}", booking.nights, booking.city);
    Ok(())
}
