//! Arithmetic: numbers, `+ - * / %`, parentheses and one comparison.

use copilot_kit_core::ToolOutput;
use copilot_kit_core::prelude::*;

use super::Form;

const MAX_BYTES: usize = 1000;
const MAX_DEPTH: usize = 64;

type Comparison = fn(&f64, &f64) -> bool;

/// A longer sign stands before the one that it starts with.
const COMPARISONS: [(&str, Comparison); 8] = [
    ("<=", f64::le),
    (">=", f64::ge),
    ("<>", f64::ne),
    ("!=", f64::ne),
    ("==", f64::eq),
    ("=", f64::eq),
    ("<", f64::lt),
    (">", f64::gt),
];

#[derive(Deserialize, JsonSchema)]
pub(super) struct Ask {
    /// Numbers with + - * / and parentheses, such as (2 + 3) * 4.
    expression: String,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Number(f64),
    Truth(bool),
}

pub(super) fn calculate(Ask { expression }: Ask, form: Form) -> ToolOutput {
    let is_plain = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-*/().".contains(c);
    if expression.len() > MAX_BYTES {
        return form.error(format!("The expression is longer than {MAX_BYTES} bytes."));
    }
    if form == Form::Json && !expression.chars().all(is_plain) {
        return form.error("The expression may hold only digits, spaces and + - * / ( ) .".into());
    }
    let result = match evaluate(&expression) {
        Ok(Outcome::Truth(truth)) => json!(if truth { "True" } else { "False" }),
        Ok(Outcome::Number(number)) => match tidy(number) {
            whole if whole.fract() == 0.0 && whole.abs() < 1e15 => json!(whole as i64),
            number => json!(number),
        },
        Err(why) => {
            return ToolOutput::error(match form {
                Form::Text => format!("Error evaluating '{expression}': {why}"),
                Form::Json => json!({ "expression": expression, "error": why }).to_string(),
            });
        }
    };
    ToolOutput::text(match form {
        Form::Text => format!("Result: {}", result.to_string().trim_matches('"')),
        Form::Json => json!({ "expression": expression, "result": result }).to_string(),
    })
}

fn evaluate(expression: &str) -> Result<Outcome, String> {
    let mut parser = Parser(expression.trim());
    let left = parser.sum(0)?;
    let outcome = match COMPARISONS.iter().find(|(sign, _)| parser.take(sign)) {
        Some((_, holds)) => Outcome::Truth(holds(&tidy(left), &tidy(parser.sum(0)?))),
        None => Outcome::Number(left),
    };
    if parser.0.is_empty() { Ok(outcome) } else { Err(parser.expected("an operator")) }
}

/// What is left to read. It never starts with a space.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn take(&mut self, sign: &str) -> bool {
        self.0.strip_prefix(sign).map(|rest| self.0 = rest.trim_start()).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.0.chars().next() {
            Some(found) => format!("{what} is expected at '{found}'"),
            None => format!("{what} is expected at the end"),
        }
    }

    fn sum(&mut self, depth: usize) -> Result<f64, String> {
        let mut sum = self.product(depth)?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.take(sign)) {
            let term = self.product(depth)?;
            sum = finite(if sign == "+" { sum + term } else { sum - term })?;
        }
        Ok(sum)
    }

    fn product(&mut self, depth: usize) -> Result<f64, String> {
        let mut product = self.factor(depth)?;
        while let Some(sign) = ["*", "/", "%"].into_iter().find(|sign| self.take(sign)) {
            product = match (sign, self.factor(depth)?) {
                ("*", factor) => finite(product * factor)?,
                (_, 0.0) => return Err("division by zero".into()),
                ("/", divisor) => finite(product / divisor)?,
                (_, divisor) => product % divisor,
            };
        }
        Ok(product)
    }

    fn factor(&mut self, depth: usize) -> Result<f64, String> {
        if depth > MAX_DEPTH {
            Err(format!("it nests deeper than {MAX_DEPTH} levels"))
        } else if self.take("-") {
            Ok(-self.factor(depth + 1)?)
        } else if self.take("+") {
            self.factor(depth + 1)
        } else if self.take("(") {
            let inner = self.sum(depth + 1)?;
            if self.take(")") { Ok(inner) } else { Err(self.expected("')'")) }
        } else {
            let rest = self.0.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            let number = self.0[..self.0.len() - rest.len()].parse();
            let number = number.map_err(|_| self.expected("a number"))?;
            self.0 = rest.trim_start();
            finite(number)
        }
    }
}

/// A fraction to 15 digits, so that 0.1 + 0.2 is 0.3.
fn tidy(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }
}

fn finite(number: f64) -> Result<f64, String> {
    if number.is_finite() { Ok(number) } else { Err("a number is too large".into()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{Outcome, evaluate};

    /// An expression, and its value.
    fn expressions() -> impl Strategy<Value = (String, f64)> {
        let number = (-99..99_i32).prop_map(|number| (number.to_string(), f64::from(number)));
        number.prop_recursive(4, 24, 3, |inner| {
            (inner.clone(), inner.clone(), inner).prop_map(|((a, x), (b, y), (c, z))| {
                (format!("({a} - {b}*{c} - 7/2)"), x - y * z - 3.5)
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_rust((text, value) in expressions()) {
            prop_assert_eq!(evaluate(&text), Ok(Outcome::Number(value)));
        }

        #[test]
        fn any_text_gives_a_finite_number_or_an_error(text in "[-+*/%()0-9. <=é]{0,12}") {
            prop_assert!(!matches!(evaluate(&text), Ok(Outcome::Number(it)) if !it.is_finite()));
        }
    }
}
