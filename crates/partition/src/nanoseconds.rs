//! Costs as exact numbers. Inside the crate they are integers, in billionths of a nanosecond.

use std::fmt;
use std::str::FromStr;

use ethnum::I256;

use crate::Error;

const DECIMALS: usize = 9;
const UNITS_PER_NS: u64 = 10u64.pow(DECIMALS as u32);
/// No profile within the limits costs a number of units this long.
const MAX_DIGITS: usize = 60;

/// A cost to 9 decimals. It is read from text such as `12.5` or `3e9`, and further decimals are cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nanoseconds(pub(crate) I256);

impl FromStr for Nanoseconds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = || Error::BadCost(text.into());
        let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
        let exponent: i16 = exponent.parse().map_err(|_| bad())?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
            return Err(bad());
        }
        let length = (whole.len() + DECIMALS).saturating_add_signed(exponent.into());
        let most = I256::new(10).pow(MAX_DIGITS as u32);
        let digits = digits.bytes().chain(std::iter::repeat(b'0')).take(length);
        let append = |units: I256, digit| (units * 10 + I256::from(digit - b'0')).min(most);
        Ok(Self(digits.fold(I256::ZERO, append)))
    }
}

impl fmt::Display for Nanoseconds {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (whole, fraction) = self.0.div_rem(UNITS_PER_NS.into());
        let text = format!("{whole}.{:0DECIMALS$}", fraction.as_u32());
        out.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// The fraction is scaled by itself, or a large value would lose its last decimals.
pub(crate) fn to_units(nanoseconds: f64) -> I256 {
    let whole = I256::from(nanoseconds as u64) * I256::from(UNITS_PER_NS);
    whole + I256::from((nanoseconds.fract() * UNITS_PER_NS as f64).round() as u64)
}

/// Rounded only once, so that a cost of up to 15 digits prints as it is, and can serve as a budget.
pub(crate) fn to_nanoseconds(cost: I256) -> f64 {
    format!("{cost}e-{DECIMALS}").parse().expect("digits and an exponent")
}
