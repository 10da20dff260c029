//! Made-up weather for ten cities.

use copilot_kit_core::ToolOutput;
use copilot_kit_core::prelude::*;

use super::Form;

/// The city, its °C in the text form and in the JSON form, and its sky in the text form.
const CITIES: [(&str, f64, i32, &str); 10] = [
    ("London", 14.5, 14, "Cloudy"),
    ("New York", 22.3, 22, "Sunny"),
    ("Tokyo", 28.1, 26, "Humid"),
    ("Sydney", 18.7, 19, "Partly Cloudy"),
    ("Berlin", 12.0, 11, "Rainy"),
    ("Paris", 16.4, 16, "Overcast"),
    ("Dubai", 38.5, 39, "Sunny"),
    ("Istanbul", 20.2, 18, "Clear"),
    ("San Francisco", 17.8, 18, "Foggy"),
    ("Singapore", 31.0, 31, "Thunderstorm"),
];

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ask {
    /// The city's name, such as London.
    city: String,
    /// Either celsius or fahrenheit.
    #[serde(default)]
    #[schemars(with = "String", extend("default" = "celsius", "enum" = ["celsius", "fahrenheit"]))]
    unit: Option<String>,
}

pub(super) fn report(Ask { city, unit }: Ask, form: Form) -> ToolOutput {
    let known = CITIES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(city.trim()));
    let Some(&(_, exact, whole, sky)) = known else {
        let cities = CITIES.map(|(name, ..)| name).join(", ");
        return form.error(format!("There is no weather for '{city}'. The cities are {cities}."));
    };
    let unit = unit.filter(|unit| !unit.trim().is_empty()).unwrap_or("celsius".into());
    let (exact, whole, symbol) = match &*unit.trim().to_lowercase() {
        "celsius" => (exact, whole, 'C'),
        "fahrenheit" => ((exact * 18.0 + 320.0).round() / 10.0, whole * 9 / 5 + 32, 'F'),
        _ => return form.error(format!("'{unit}' is not a unit. Use celsius or fahrenheit.")),
    };
    ToolOutput::text(match form {
        Form::Text => format!("Weather in {city}: {exact}°{symbol}, {sky}. (This data is made up.)"),
        Form::Json => {
            json!({ "city": city, "temperature": whole, "unit": unit, "condition": "Partly cloudy", "humidity": "65%" })
                .to_string()
        }
    })
}
