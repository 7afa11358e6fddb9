//! A line through timings that other work on the machine has disturbed.

use profile::Cost;

/// The typical time of a call of one size.
#[derive(Clone, Copy)]
pub struct Sample {
    pub bytes: usize,
    pub ns: f64,
}

impl Sample {
    /// Takes the median, since one preempted call outweighs a thousand others in a mean.
    pub fn of(bytes: usize, times: Vec<f64>) -> Sample {
        Sample { bytes, ns: median(times) }
    }
}

/// A cost line, and how well it describes its samples.
pub struct Fit {
    pub cost: Cost,
    /// The share of the samples' variance that the line explains, from 0 to 1.
    pub r_squared: f64,
}

impl Fit {
    /// The Theil-Sen line: its slope is the median of those between all pairs of samples. Neither
    /// term goes below zero. There must be two samples or more, each of another size.
    pub fn of(samples: &[Sample]) -> Fit {
        let slopes = samples.iter().enumerate().flat_map(|(index, a)| {
            samples[..index].iter().map(|b| (a.ns - b.ns) / (a.bytes as f64 - b.bytes as f64))
        });
        let byte_ns = (median(slopes.collect()).max(0.0) * 1e6).round() / 1e6;
        let rest = |sample: &Sample| sample.ns - byte_ns * sample.bytes as f64;
        // On a busy machine long calls are held up more often, which would make a call seem free.
        let quickest = samples.iter().min_by(|a, b| a.ns.total_cmp(&b.ns)).map_or(0.0, rest);
        let call_ns = median(samples.iter().map(rest).collect()).max(quickest).max(0.0).round();
        let mut fit = Fit { cost: Cost { call_ns, byte_ns }, r_squared: 1.0 };

        let mean = samples.iter().map(|sample| sample.ns).sum::<f64>() / samples.len() as f64;
        let spread: f64 = samples.iter().map(|sample| (sample.ns - mean).powi(2)).sum();
        let missed: f64 = samples.iter().map(|it| (it.ns - fit.at(it.bytes)).powi(2)).sum();
        if missed > 0.0 {
            fit.r_squared = (1.0 - missed / spread).max(0.0);
        }
        fit
    }

    /// The nanoseconds of a call with this many bytes.
    pub fn at(&self, bytes: usize) -> f64 {
        self.cost.call_ns + self.cost.byte_ns * bytes as f64
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(mut time: impl FnMut(f64) -> f64) -> Vec<Sample> {
        (0..16)
            .map(|step| step << 12)
            .map(|bytes| Sample { bytes, ns: time(bytes as f64) })
            .collect()
    }

    #[test]
    fn a_line_is_found_again() {
        let fit = Fit::of(&samples(|bytes| 1_205_200.0 + 0.84 * bytes));
        assert_eq!((fit.cost, fit.r_squared), (Cost::default(), 1.0));
    }

    #[test]
    fn slow_calls_do_not_move_a_sample() {
        assert_eq!(Sample::of(0, vec![1e9, 11.0, 10.0, 9.0, 12.0, 1e7, 8.0]).ns, 11.0);
        assert_eq!(Sample::of(0, vec![20.0, 10.0]).ns, 15.0);
    }

    #[test]
    fn slow_samples_lower_r_squared_and_do_not_move_the_line() {
        let mut samples = samples(|bytes| 5000.0 + 0.25 * bytes);
        for index in [3, 14, 15] {
            samples[index].ns *= 10.0;
        }
        let fit = Fit::of(&samples);
        assert_eq!(fit.cost, Cost { call_ns: 5000.0, byte_ns: 0.25 });
        assert!(fit.r_squared < 0.5, "{}", fit.r_squared);
    }

    #[test]
    fn noise_moves_the_line_little() {
        let mut random = fastrand::Rng::with_seed(1);
        let fit = Fit::of(&samples(|bytes| 4900.0 + 0.25 * bytes + 200.0 * random.f64()));
        assert!((fit.cost.call_ns - 5000.0).abs() < 100.0, "{:?}", fit.cost);
        assert!((fit.cost.byte_ns - 0.25).abs() < 0.005, "{:?}", fit.cost);
        assert!((0.999..1.0).contains(&fit.r_squared), "{}", fit.r_squared);
    }

    #[test]
    fn no_term_is_negative() {
        let falling = Fit::of(&samples(|bytes| 100_000.0 - bytes));
        assert_eq!(falling.cost, Cost { call_ns: 69_280.0, byte_ns: 0.0 });
        assert_eq!(falling.r_squared, 0.0);
        let from_below = Fit::of(&samples(|bytes| (bytes - 4096.0).max(0.0)));
        assert_eq!(from_below.cost, Cost { call_ns: 0.0, byte_ns: 1.0 });
    }

    #[test]
    fn a_clock_too_coarse_to_tell_sizes_apart_gives_a_flat_line() {
        let fit = Fit::of(&samples(|_| 4000.0));
        assert_eq!((fit.cost, fit.r_squared), (Cost { call_ns: 4000.0, byte_ns: 0.0 }, 1.0));
    }

    #[test]
    fn a_call_is_not_free_where_long_ones_are_held_up() {
        let sample = |step: usize| {
            let held_up = if step < 7 { 0.0 } else { 2e6 };
            Sample { bytes: step * 4096, ns: 9e4 + 2e5 * step as f64 + held_up }
        };
        assert_eq!(Fit::of(&(0..16).map(sample).collect::<Vec<_>>()).cost.call_ns, 9e4);
    }
}
