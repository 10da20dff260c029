//! The time in a zone.

use copilot_kit_core::ToolOutput;
use copilot_kit_core::prelude::*;
use jiff::Timestamp;

use super::Form;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ask {
    /// An IANA time zone, such as Europe/Istanbul.
    #[serde(default)]
    #[schemars(with = "String", extend("default" = "UTC"))]
    timezone: Option<String>,
}

pub(super) fn now(Ask { timezone }: Ask, form: Form) -> ToolOutput {
    at(Timestamp::now(), timezone.as_deref().map_or("", str::trim), form)
}

fn at(instant: Timestamp, id: &str, form: Form) -> ToolOutput {
    let id = if id.is_empty() { "UTC" } else { id };
    let Some(time) = instant.in_tz(id).ok().filter(|time| !time.time_zone().is_unknown()) else {
        return form
            .error(format!("'{id}' is not a time zone. Use an IANA id, such as Asia/Tokyo."));
    };
    let (name, zone) = match time.time_zone().iana_name().unwrap_or(id) {
        "UTC" => ("(UTC) Coordinated Universal Time".into(), "Z"),
        name => (format!("(UTC{}) {name}", time.strftime("%:z")), ""),
    };
    ToolOutput::text(match form {
        Form::Text => format!("Current time in {id}: {} ({name})", time.strftime("%F %T")),
        Form::Json => {
            let ticks = time.subsec_nanosecond() / 100;
            let local = format!("{}.{ticks:07}{zone}", time.strftime("%FT%T"));
            let offset = time.strftime("%::z").to_string().replace('+', "");
            json!({ "timezone": name, "localTime": local, "utcOffset": offset }).to_string()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_is_the_one_in_force() {
        let read = |instant: &str, id| -> serde_json::Value {
            serde_json::from_str(&at(instant.parse().unwrap(), id, Form::Json).text).unwrap()
        };
        assert_eq!(read("2026-01-15T12:00:00Z", "America/New_York")["utcOffset"], "-05:00:00");
        assert_eq!(
            read("2026-07-15T12:00:00.5Z", "America/New_York"),
            json!({ "timezone": "(UTC-04:00) America/New_York", "localTime": "2026-07-15T08:00:00.5000000", "utcOffset": "-04:00:00" })
        );
        assert_eq!(read("2026-07-15T12:00:00Z", "Europe/Istanbul")["utcOffset"], "03:00:00");
        assert_eq!(read("2026-07-15T12:00:00Z", "")["localTime"], "2026-07-15T12:00:00.0000000Z");
    }
}
